// A client's HTTP/2 connection.
#pragma once

#include "config/config.hpp"
#include "gateway/http/http2_connection.hpp"
#include "gateway/http/inbound.hpp"

namespace fairgate::http {

class Http2Server final : public Http2Connection, public Inbound {
 public:
  // `transport` is open. `slot` is held for as long as the connection.
  Http2Server(net::Loop& loop, std::unique_ptr<net::Transport> transport, Service& service,
              Peer peer, Instant certified_until, std::shared_ptr<void> slot,
              const config::Timeouts& timeouts);

  void drain() override { begin_leaving(); }

  [[nodiscard]] const Peer& peer() const override { return peer_; }
  [[nodiscard]] std::optional<Instant> idle_since() const override;
  [[nodiscard]] bool only_awaits_bodies() const override {
    return open_streams() > 0 && !has_stream_past_its_upload();
  }
  void give_way() override { on_broken("its place was needed"); }

 private:
  class Request;
  // A first GOAWAY only warns, since requests may be on their way. Once a PING has shown that the
  // client has it, a second one names the last stream (RFC 9113, section 6.8).
  enum class Leaving : std::uint8_t { no, announced, final };

  [[nodiscard]] std::uint32_t judge(const nghttp2_frame_hd& arriving) override;
  void received_new_stream(std::int32_t id) override;
  void received(const nghttp2_frame& frame) override;
  void wrote(const nghttp2_frame& frame) override;
  void on_idle() override;
  void on_timer() override;
  void on_over(std::string_view /*cause*/) override { leaving_ = Leaving::final; }

  [[nodiscard]] bool was_skipped(std::int32_t id);
  void count_waste();
  void begin_leaving();
  void finish_leaving();

  Service& service_;
  Peer peer_;
  Instant certified_until_;
  std::shared_ptr<void> slot_;
  config::Timeouts timeouts_;
  Instant idle_since_ = loop().now();
  Instant waste_forgiven_;  // When the frames that served no request will all be forgotten.
  std::int32_t highest_id_ = -1;
  std::pair<std::int32_t, std::int32_t> gap_;  // The ids between these were the last to be skipped.
  Leaving leaving_ = Leaving::no;
};

}  // namespace fairgate::http
