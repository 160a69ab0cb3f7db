// IP addresses, CIDR blocks and the two ways a configuration names a peer: HOST:PORT and a URL.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace fairgate::config {

// In network byte order. IPv4 is held in its mapped form, so 192.0.2.7 equals ::ffff:192.0.2.7.
struct Address {
  std::array<std::uint8_t, 16> bytes{};

  [[nodiscard]] static Address from_v4(const std::array<std::uint8_t, 4>& v4);
  // Does not allocate.
  [[nodiscard]] static std::optional<Address> parse(std::string_view text);
  [[nodiscard]] bool is_v4() const;
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] std::string text() const;
  bool operator==(const Address&) const = default;
};

struct Cidr {
  Address network;
  int prefix_bits = 128;  // Of the 128-bit form: an IPv4 /24 has 120.

  // An address with no prefix length is a block of one.
  [[nodiscard]] static std::optional<Cidr> parse(std::string_view text);
  // As in Go, an IPv6 block such as ::/0 contains no IPv4 address.
  [[nodiscard]] bool contains(const Address& address) const;
  [[nodiscard]] std::string text() const;
  bool operator==(const Cidr&) const = default;
};

struct HostPort {
  std::string host;  // A name in lower case, or an IP address without brackets.
  std::uint16_t port = 0;

  // HOST:PORT or [IPV6]:PORT. With no host it is 0.0.0.0.
  [[nodiscard]] static std::optional<HostPort> parse(std::string_view text);
  [[nodiscard]] std::string text() const;
  bool operator==(const HostPort&) const = default;
};

struct ServerUrl {
  bool tls = false;  // The scheme is https or rediss.
  bool dns = false;  // dns+http://: every address of the host is a server.
  HostPort peer;     // With the scheme's port, if none was given.
  bool h2c = false;  // h2c://: HTTP/2 without TLS, by prior knowledge.

  [[nodiscard]] std::string_view scheme() const;  // Without dns+.
  [[nodiscard]] std::string text() const;
  bool operator==(const ServerUrl&) const = default;
};

}  // namespace fairgate::config
