// One thread's connections to upstream servers.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "config/config.hpp"
#include "gateway/http/stream.hpp"
#include "gateway/net/loop.hpp"
#include "gateway/net/socket.hpp"

namespace fairgate::upstream {

// One address and one way to speak to it. Connections are shared only within an Endpoint, so what
// a connection proved in its handshake never serves a request meant for another.
struct Endpoint {
  net::SocketAddress address;
  std::string authority;
  std::optional<net::TlsContext> tls;
  std::string tls_name;
  bool h2c = false;  // It speaks HTTP/2 without TLS, by prior knowledge.
  std::uint64_t id = next_id();

  static std::uint64_t next_id();
};

class Pool {
 public:
  enum class Reuse { allowed, never };  // Of an HTTP/1.1 connection that has been idle.
  enum class Sharing {
    multiplexed,  // Beside other streams on HTTP/2, if the server speaks it.
    // On HTTP/1.1, unless the server is h2c. An apiserver ends an HTTP/2 connection on which it
    // sees an anonymous request or a bad credential.
    in_turn,
    none,  // On a new HTTP/1.1 connection, as an upgrade needs.
  };

  explicit Pool(net::Loop& loop) : loop_{loop} {}

  // A failure to connect comes later, as a fault of the stream. Send the head at once.
  [[nodiscard]] http::StreamPtr open(const Endpoint& endpoint, http::Stream::Handler& handler,
                                     const config::Timeouts& timeouts, Reuse reuse,
                                     Sharing sharing = Sharing::in_turn);
  [[nodiscard]] net::Loop& loop() const { return loop_; }

 private:
  class Route;
  class Dialer;

  std::shared_ptr<Route> route_to(const Endpoint& endpoint);

  net::Loop& loop_;
  // Each route belongs to its connections, and goes with the last of them.
  boost::unordered_flat_map<std::uint64_t, std::weak_ptr<Route>> routes_;
};

}  // namespace fairgate::upstream
