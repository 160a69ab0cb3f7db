// An HTTP/2 connection to a server. It is in a list for as long as it may take new streams.
#pragma once

#include <functional>

#include "config/config.hpp"
#include "gateway/http/http2_connection.hpp"

namespace fairgate::http {

class Http2Client;
using SharedConnections = net::List<Http2Client, Http2Client>;

class Http2Client final : public Http2Connection, public net::ListHook<Http2Client> {
 public:
  // Hears once, from the loop: why the connection failed, or nothing when it has joined the list.
  using Greeted = std::function<void(std::optional<std::string_view> failure)>;

  // `transport` is open. The connection joins `shared` when the server has stated its limits.
  Http2Client(net::Loop& loop, std::unique_ptr<net::Transport> transport,
              std::shared_ptr<SharedConnections> shared, const config::Timeouts& timeouts,
              Greeted greeted);

  [[nodiscard]] bool has_room() const;
  [[nodiscard]] StreamPtr open(Stream::Handler& handler);  // Send its head in the same turn.

 private:
  class Call;

  void on_bytes(std::string_view bytes) override;
  void received(const nghttp2_frame& frame) override;
  void on_idle() override { timer_.expire_after(timeouts_.upstream_idle); }
  void on_timer() override;
  void on_over(std::string_view cause) override;

  void await_sign_of_life();

  std::shared_ptr<SharedConnections> shared_;
  config::Timeouts timeouts_;
  Greeted greeted_;  // Empty once called.
  bool pinged_ = false;
  bool carried_grpc_ = false;
};

}  // namespace fairgate::http
