// An HTTP/1.1 connection to a server. It owns itself, and between streams waits in an idle list.
#pragma once

#include "config/config.hpp"
#include "gateway/http/http1_connection.hpp"

namespace fairgate::http {

class Http1Client;
using IdleConnections = net::List<Http1Client, Http1Client>;

// Begins a connection of either version to a server.
[[nodiscard]] std::unique_ptr<net::Transport> connect_to(net::Loop& loop,
                                                         net::Transport::Handler& handler,
                                                         const net::SocketAddress& server,
                                                         net::TlsSession session);

class Http1Client final : public Http1Connection, public net::ListHook<Http1Client> {
 public:
  // The connection goes to the front of `idle` whenever it can carry another stream.
  Http1Client(net::Loop& loop, const net::SocketAddress& server, net::TlsSession session,
              std::shared_ptr<IdleConnections> idle, const config::Timeouts& timeouts);
  // Takes over an open transport, and is idle at once.
  Http1Client(net::Loop& loop, std::unique_ptr<net::Transport> transport,
              std::shared_ptr<IdleConnections> idle, const config::Timeouts& timeouts);

  [[nodiscard]] StreamPtr open(Stream::Handler& handler);
  void send_head(const Head& request) override;

 private:
  Http1Client(net::Loop& loop, std::shared_ptr<IdleConnections> idle, Duration idle_limit);

  void release() override;

  void on_open() override;
  void on_bytes(std::string_view bytes) override;
  void on_eof() override;
  void on_broken(std::string_view cause) override;
  void on_timer() override;

  [[nodiscard]] bool wants_input() const override;
  void received_head(HeadPtr reply) override;
  void received_end(HeadPtr trailers, bool more_follows) override;
  void received_fault(const Fault& fault) override;
  void restart_timeout() override;

  void become_idle();

  std::shared_ptr<IdleConnections> idle_;
  Duration idle_limit_;
  std::uint64_t written_before_ = 0;  // By the time this stream began.
  std::string_view upgrade_;          // What the request asked for.
  bool connected_ = false;
  bool reusable_ = false;
  bool needs_rest_ = false;
};

}  // namespace fairgate::http
