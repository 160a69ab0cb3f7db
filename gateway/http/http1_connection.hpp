// What the two sides of an HTTP/1.1 connection share. It carries one Stream at a time, and so is
// that Stream: it reads one message, and writes the other with framing of its own.
#pragma once

#include <initializer_list>
#include <memory>
#include <string>

#include "gateway/http/http1_reader.hpp"
#include "gateway/http/stream.hpp"
#include "gateway/net/transport.hpp"

namespace fairgate::http {

class Http1Connection : public net::Resident, public Stream, protected net::Transport::Handler {
 public:
  void send_data(std::string_view data) final;
  void send_end(const Head* trailers) override;
  [[nodiscard]] std::size_t unsent() const final { return transport_->unsent(); }
  void pause(bool paused) final;
  void set_timeout(std::optional<Duration> silence) final;
  void abort() final { transport_->abort(); }
  void hand_to(Stream::Handler& handler) final { handler_ = &handler; }

 protected:
  enum class Framing : std::uint8_t { none, length, chunked, until_close };
  // How far one direction of the current stream has come.
  enum class Progress : std::uint8_t { head, body, ended };

  Http1Connection(net::Loop& loop, Reads reads);

  // `start` is the first line, and any fields of the connection's own, each with its CRLF.
  void write_head(std::initializer_list<std::string_view> start, const Head& head, Framing framing);

  // Begins both directions again, with no framing.
  void switch_protocols();

  // Gives `bytes`, after what was left over, to the hooks below for as long as `wants_input`.
  void consume(std::string_view bytes);
  [[nodiscard]] virtual bool wants_input() const = 0;
  virtual void received_head(HeadPtr head) = 0;
  virtual void received_end(HeadPtr trailers, bool more_follows) = 0;
  virtual void received_fault(const Fault& fault) = 0;

  // Starts the peer's allowance of silence again, if we are waiting for it.
  virtual void restart_timeout() = 0;
  void await_peer();
  virtual void on_timer() = 0;

  void on_drained() override;
  void close();

  std::unique_ptr<net::Transport> transport_;
  Http1Reader reader_;
  std::string unread_;
  net::Timer timer_;
  std::optional<Duration> timeout_;
  Stream::Handler* handler_ = nullptr;  // Null once the stream was let go of.
  Framing framing_ = Framing::none;
  Progress sent_ = Progress::head;
  Progress received_ = Progress::head;
  bool paused_ = false;
};

}  // namespace fairgate::http
