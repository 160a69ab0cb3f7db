// A stream to a server that has no connection for it yet, nor perhaps a known HTTP version. It
// keeps what is sent, and once it is given a real stream stands for that.
#pragma once

#include "gateway/http/stream.hpp"
#include "gateway/net/byte_queue.hpp"
#include "gateway/net/loop.hpp"

namespace fairgate::http {

class WaitingStream final : public Stream, public net::ListHook<WaitingStream> {
 public:
  explicit WaitingStream(Handler& handler) : handler_{&handler} {}
  ~WaitingStream() = default;

  [[nodiscard]] Handler& handler() const { return *handler_; }
  void become(StreamPtr real);  // `real` was opened for `handler`.

  void send_head(const Head& head) override { head_ = head.copy(); }
  void send_data(std::string_view data) override;
  void send_end(const Head* trailers) override;
  [[nodiscard]] std::size_t unsent() const override;
  void pause(bool paused) override;
  void set_timeout(std::optional<Duration> silence) override;
  void abort() override;
  void hand_to(Handler& handler) override;

 private:
  void release() override { delete this; }

  Handler* handler_;
  StreamPtr real_;
  HeadPtr head_;
  net::ByteQueue body_;
  HeadPtr trailers_;
  std::optional<Duration> timeout_;
  bool ended_ = false;
  bool paused_ = false;
};

}  // namespace fairgate::http
