// A client's HTTP/1.x connection. It serves pipelined requests one at a time, and owns itself.
// Every connection begins as one, and is passed on if its client turns out to speak HTTP/2.
#pragma once

#include <memory>

#include "config/config.hpp"
#include "gateway/http/http1_connection.hpp"
#include "gateway/http/inbound.hpp"

namespace fairgate::http {

// A connection that a listener has just accepted.
struct Accepted {
  net::Descriptor socket;
  net::SocketAddress peer;
  net::TlsSession session;     // Null for plain HTTP.
  std::shared_ptr<void> slot;  // Counts against the bound on connections until it is let go of.
};

class Http1Server final : public Http1Connection, public Inbound {
 public:
  Http1Server(net::Loop& loop, Service& service, Accepted accepted,
              const config::Timeouts& timeouts);

  void send_head(const Head& reply) override;
  void drain() override;

  [[nodiscard]] const Peer& peer() const override { return peer_; }
  [[nodiscard]] std::optional<Instant> idle_since() const override;
  [[nodiscard]] bool only_awaits_bodies() const override {
    return received_ == Progress::body && (handler_ == nullptr || sent_ == Progress::head);
  }
  void give_way() override {
    on_broken("its place was needed");
    close();  // Now that its handler has let go, this disposes of it.
  }

 private:
  void release() override;

  void on_open() override;
  void on_bytes(std::string_view bytes) override;
  void on_hangup() override;
  void on_eof() override;
  void on_drained() override;
  void on_broken(std::string_view cause) override;
  void on_timer() override;

  [[nodiscard]] bool wants_input() const override;
  void received_head(HeadPtr request) override;
  void received_end(HeadPtr trailers, bool more_follows) override;
  void received_fault(const Fault& fault) override;
  void restart_timeout() override;

  [[nodiscard]] bool opens_with_preface(std::string_view bytes) const;
  void pass_to_http2(std::string_view bytes);
  void read_tunnel();
  void open_stream();
  [[nodiscard]] bool can_skip_request_body() const;
  void advance();
  void probe_client();
  void linger();

  Service& service_;
  Peer peer_;
  Instant certified_until_ = Instant::max();
  std::shared_ptr<void> slot_;
  config::Timeouts timeouts_;
  net::Deferred advancer_;
  Instant idle_since_ = loop().now();
  Instant linger_end_;
  std::optional<std::uint64_t> request_length_;
  std::uint8_t early_bytes_ = 0;  // Of the next status line, sent to probe the client.
  bool streaming_ = false;        // From a request's head until both directions are over.
  bool used_ = false;
  bool head_begun_ = false;
  bool old_client_ = false;  // HTTP/1.0.
  bool head_request_ = false;
  bool awaits_continue_ = false;
  bool keep_alive_ = true;
  bool leaving_ = false;  // The next reply is the last.
  bool faulted_ = false;
  bool at_eof_ = false;
  bool doubted_ = false;  // The client hung up during the reply, and nothing was sent since.
  bool lingering_ = false;
};

}  // namespace fairgate::http
