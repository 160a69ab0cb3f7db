// TCP addresses, and the system calls that make sockets. Every socket is non-blocking.
#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string>
#include <vector>

#include "gateway/net/descriptor.hpp"

namespace fairgate::net {

struct SocketAddress {
  sockaddr_in6 storage{};  // Large enough for either family.
  socklen_t size = sizeof storage;

  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  [[nodiscard]] std::string ip() const;  // An IPv4-mapped address reads as IPv4.
  [[nodiscard]] std::uint16_t port() const { return ntohs(storage.sin6_port); }
  [[nodiscard]] std::string text() const;  // `IP:PORT`, with brackets around IPv6.
  bool operator==(const SocketAddress& other) const;
};

// `HOST:PORT`, with brackets around an IPv6 address.
[[nodiscard]] std::string join_host_port(const std::string& host, std::uint16_t port);

// Blocks on DNS. An empty host is every local address. Throws std::runtime_error.
[[nodiscard]] std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port);

// Fills in the port if it was 0. Throws std::system_error.
[[nodiscard]] Descriptor listen_on(SocketAddress& address);

// These two return no descriptor on failure, and leave the cause in errno.
[[nodiscard]] Descriptor accept_from(const Descriptor& listener, SocketAddress& peer);
[[nodiscard]] Descriptor start_connecting(const SocketAddress& address);

}  // namespace fairgate::net
