// Reads HTTP/1.1 messages from a connection's bytes, one at a time and without pipelining.
#pragma once

#include <memory>
#include <string_view>

namespace fairgate::bench {

class MessageHandler {
 public:
  virtual ~MessageHandler() = default;
  virtual void on_target(std::string_view /*target*/) {}
  virtual void on_status(int /*status*/) {}
  virtual void on_body(std::string_view bytes) = 0;
  virtual void on_end(bool keep_alive) = 0;
};

class MessageReader {
 public:
  virtual ~MessageReader() = default;
  // Throws std::system_error on malformed HTTP, which no run can survive.
  virtual void feed(std::string_view bytes) = 0;
};

std::unique_ptr<MessageReader> request_reader(MessageHandler& handler);
std::unique_ptr<MessageReader> reply_reader(MessageHandler& handler);

}  // namespace fairgate::bench
