#include "gateway/net/socket.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace fairgate::net {
namespace {

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

// Accepted sockets inherit these options from their listener.
Descriptor make_socket(const SocketAddress& address) {
  Descriptor made{socket(address.get()->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  if (!made) return made;
  set_option(made, IPPROTO_TCP, TCP_NODELAY, 1);
  // A watch has no timeout, so only this finds a peer that vanished: after a minute of silence.
  set_option(made, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(made, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(made, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set_option(made, IPPROTO_TCP, TCP_KEEPCNT, 3);
  return made;
}

}  // namespace

std::string SocketAddress::ip() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (storage.sin6_family == AF_INET) {
    const in_addr& v4 = reinterpret_cast<const sockaddr_in*>(get())->sin_addr;
    return inet_ntop(AF_INET, &v4, text.data(), text.size());
  }
  if (IN6_IS_ADDR_V4MAPPED(&storage.sin6_addr)) {
    return inet_ntop(AF_INET, &storage.sin6_addr.s6_addr[12], text.data(), text.size());
  }
  return inet_ntop(AF_INET6, &storage.sin6_addr, text.data(), text.size());
}

std::string SocketAddress::text() const { return join_host_port(ip(), port()); }

bool SocketAddress::operator==(const SocketAddress& other) const {
  return size == other.size && std::memcmp(get(), other.get(), size) == 0;
}

std::string join_host_port(const std::string& host, std::uint16_t port) {
  const bool v6 = host.find(':') != std::string::npos;
  return (v6 ? "[" + host + "]" : host) + ":" + std::to_string(port);
}

std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port) {
  const addrinfo hints{.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = getaddrinfo(host.empty() ? nullptr : host.c_str(), std::to_string(port).c_str(),
                                &hints, &first);
  if (error != 0) throw std::runtime_error{"cannot resolve " + host + ": " + gai_strerror(error)};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner{first, &freeaddrinfo};

  std::vector<SocketAddress> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    SocketAddress address{.size = entry->ai_addrlen};
    std::memcpy(address.get(), entry->ai_addr, entry->ai_addrlen);
    if (std::ranges::find(addresses, address) == addresses.end()) addresses.push_back(address);
  }
  return addresses;
}

Descriptor listen_on(SocketAddress& address) {
  Descriptor listener = make_socket(address);
  if (listener) set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (!listener || bind(listener.get(), address.get(), address.size) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0 ||
      getsockname(listener.get(), address.get(), &address.size) != 0) {
    const int cause = errno;
    throw std::system_error{cause, std::generic_category(), "cannot listen on " + address.text()};
  }
  return listener;
}

Descriptor accept_from(const Descriptor& listener, SocketAddress& peer) {
  return Descriptor{accept4(listener.get(), peer.get(), &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC)};
}

Descriptor start_connecting(const SocketAddress& address) {
  Descriptor socket = make_socket(address);
  if (socket && connect(socket.get(), address.get(), address.size) != 0 && errno != EINPROGRESS) {
    const int cause = errno;
    socket.close();
    errno = cause;
  }
  return socket;
}

}  // namespace fairgate::net
