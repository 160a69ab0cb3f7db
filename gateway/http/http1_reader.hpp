// Turns HTTP/1.x bytes into heads, data and ends, without I/O. Beast tokenises; the checks that
// keep two hops from disagreeing on where a message ends (RFC 9112, sections 6 and 7) are made
// here.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>

#include "gateway/http/message.hpp"

namespace fairgate::http {

class Http1Reader {
 public:
  enum class Found { nothing, head, data, end, fault };

  using Seconds = std::chrono::duration<std::uint16_t>;

  // What a head says of its own connection.
  struct Hop {
    bool keep_alive = false;
    std::optional<Seconds> idle_limit;  // From `Keep-Alive: timeout=N`.
  };

  explicit Http1Reader(Reads reads);
  ~Http1Reader();

  // Takes the next piece off the front of `input`. After `nothing`, what is left of the input must
  // be given again, followed by more. After `fault`, the reader is of no further use.
  [[nodiscard]] Found read(std::string_view& input);

  // The next final reply answers a HEAD request.
  void expect_no_body(bool none) { no_body_ = none; }
  // All that follows is the data of one endless body.
  void switch_protocols() { switched_ = true; }
  [[nodiscard]] bool has_switched() const { return switched_; }
  // Whether the message under way is one that the connection's end completes.
  [[nodiscard]] bool ends_at_eof() const;
  [[nodiscard]] bool in_body() const { return message_ != nullptr; }

  [[nodiscard]] HeadPtr take_head() { return std::move(head_); }  // After `end`: any trailers.
  [[nodiscard]] const Hop& hop() const { return hop_; }
  [[nodiscard]] std::string_view data() const { return data_; }
  [[nodiscard]] const Fault& fault() const { return fault_; }

 private:
  class Message;
  template <bool IsRequest>
  class Tokeniser;

  Found read_head(std::string_view& input);
  Found read_body(std::string_view& input);
  Found await_more(std::string_view unfinished);
  Found fail(Fault::Kind kind, std::string_view detail);
  [[nodiscard]] std::size_t head_limit() const { return max_head_bytes(reads_); }

  Reads reads_;
  Hop hop_;
  bool no_body_ = false;
  bool switched_ = false;
  std::size_t scanned_ = 0;  // How much of the unfinished input was looked at before.
  std::unique_ptr<Message> message_;
  HeadPtr head_;
  std::string_view data_;
  Fault fault_;
};

}  // namespace fairgate::http
