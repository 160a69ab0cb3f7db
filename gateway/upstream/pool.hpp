// One thread's connections to upstream servers.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "config/config.hpp"
#include "gateway/http/http1_client.hpp"

namespace fairgate::upstream {

// One address and one way to speak to it. Connections are shared only within an Endpoint, so what
// a connection proved in its handshake never serves a request meant for another.
struct Endpoint {
  net::SocketAddress address;
  std::string authority;
  std::optional<net::TlsContext> tls;
  std::string tls_name;
  std::uint64_t id = next_id();

  static std::uint64_t next_id();
};

class Pool {
 public:
  enum class Reuse { allowed, never };

  explicit Pool(net::Loop& loop) : loop_{loop} {}

  // A failure to connect comes later, as a fault of the stream.
  [[nodiscard]] http::StreamPtr open(const Endpoint& endpoint, http::Stream::Handler& handler,
                                     const config::Timeouts& timeouts, Reuse reuse);
  [[nodiscard]] net::Loop& loop() const { return loop_; }

 private:
  std::shared_ptr<http::IdleConnections> idle_list(const Endpoint& endpoint);

  net::Loop& loop_;
  // Each list belongs to its connections, and goes with the last of them.
  boost::unordered_flat_map<std::uint64_t, std::weak_ptr<http::IdleConnections>> idle_;
};

}  // namespace fairgate::upstream
