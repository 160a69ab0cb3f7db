#include "config/address.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>

#include "config/text.hpp"

namespace fairgate::config {
namespace {

constexpr std::array<std::uint8_t, 12> v4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr int v4_prefix_bits = 96;

Address masked(Address address, int bits) {
  for (std::uint8_t& byte : address.bytes) {
    byte &= static_cast<std::uint8_t>(0xff00 >> std::clamp(bits, 0, 8));
    bits -= 8;
  }
  return address;
}

}  // namespace

Address Address::from_v4(const std::array<std::uint8_t, 4>& v4) {
  Address address;
  std::copy(v4.begin(), v4.end(),
            std::copy(v4_prefix.begin(), v4_prefix.end(), address.bytes.begin()));
  return address;
}

std::optional<Address> Address::parse(std::string_view text) {
  std::array<char, INET6_ADDRSTRLEN> terminated{};
  if (text.size() >= terminated.size() || config::contains(text, '\0')) return std::nullopt;
  text.copy(terminated.data(), text.size());
  if (std::array<std::uint8_t, 4> v4{}; inet_pton(AF_INET, terminated.data(), v4.data()) == 1) {
    return from_v4(v4);
  }
  if (Address v6; inet_pton(AF_INET6, terminated.data(), v6.bytes.data()) == 1) return v6;
  return std::nullopt;
}

bool Address::is_v4() const {
  return std::equal(v4_prefix.begin(), v4_prefix.end(), bytes.begin());
}

bool Address::is_loopback() const {
  constexpr Address v6_loopback{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  return is_v4() ? bytes[v4_prefix.size()] == 127 : *this == v6_loopback;
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> out{};
  return is_v4() ? inet_ntop(AF_INET, &bytes[v4_prefix.size()], out.data(), out.size())
                 : inet_ntop(AF_INET6, bytes.data(), out.data(), out.size());
}

std::optional<Cidr> Cidr::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::string_view host = text.substr(0, slash);
  const auto address = Address::parse(host);
  if (!address) return std::nullopt;
  if (slash == std::string_view::npos) return Cidr{*address};
  const auto length = to_number<std::uint8_t>(text.substr(slash + 1));
  if (!length) return std::nullopt;
  const int bits = *length + (config::contains(host, ':') ? 0 : v4_prefix_bits);
  if (bits > 128) return std::nullopt;
  return Cidr{masked(*address, bits), bits};
}

bool Cidr::contains(const Address& address) const {
  return address.is_v4() == network.is_v4() && masked(address, prefix_bits) == network;
}

std::string Cidr::text() const {
  return fmt::format("{}/{}", network.text(), prefix_bits - (network.is_v4() ? v4_prefix_bits : 0));
}

std::optional<HostPort> HostPort::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const auto port = to_number<std::uint16_t>(text.substr(colon + 1));
  if (!port) return std::nullopt;
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
    if (!Address::parse(host)) return std::nullopt;
  } else if (!is_alphanumeric(host, "-._")) {
    return std::nullopt;
  }
  return HostPort{host.empty() ? "0.0.0.0" : lower(host), *port};
}

std::string HostPort::text() const {
  return contains(host, ':') ? fmt::format("[{}]:{}", host, port)
                             : fmt::format("{}:{}", host, port);
}

std::string_view ServerUrl::scheme() const {
  if (h2c) return "h2c";
  return tls ? "https" : "http";
}

std::string ServerUrl::text() const {
  return fmt::format("{}{}://{}", dns ? "dns+" : "", scheme(), peer.text());
}

}  // namespace fairgate::config
