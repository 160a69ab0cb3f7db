#include "gateway/listener.hpp"

#include <unistd.h>

#include <array>
#include <climits>
#include <stdexcept>
#include <system_error>

namespace fairgate::gateway {
namespace {

constexpr int accepts_per_turn = 64;
constexpr Duration retry_delay = std::chrono::milliseconds{20};

std::vector<std::string> own_names(const config::HostPort& address) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return {"localhost", "127.0.0.1", "::1", host.data(), address.host};
}

}  // namespace

Listener::Listener(const config::Listener& settings, net::Loop& loop, Receiver receiver)
    : address_{net::resolve(settings.address.host, settings.address.port).front()},
      receiver_{std::move(receiver)},
      more_{loop, [this] { accept(); }},
      retry_{loop, [this] { accept(); }} {
  if (const auto& tls = settings.tls) {
    const net::KeyPair identity =
        tls->key_pair ? *tls->key_pair : net::self_signed(own_names(settings.address));
    try {
      tls_ = net::TlsContext::server(identity, tls->client_ca_pem);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error{"TLS on " + settings.address.text() + ": " + error.what()};
    }
    certificate_pem_ = identity.cert_pem;
  }
  socket_ = net::listen_on(address_);
  if (!loop.watch(socket_, *this)) throw std::system_error{errno, std::generic_category(), url()};
}

std::string Listener::url() const { return (tls_ ? "https://" : "http://") + address_.text(); }

std::string Listener::local_url() const {
  if (address_.ip() != "0.0.0.0" && address_.ip() != "::") return url();
  return (tls_ ? "https://127.0.0.1:" : "http://127.0.0.1:") + std::to_string(address_.port());
}

bool Listener::is_loopback() const {
  const auto address = config::Address::parse(address_.ip());
  return address && address->is_loopback();
}

void Listener::accept() {
  for (int i = 0; i < accepts_per_turn; ++i) {
    http::Accepted accepted;
    accepted.socket = net::accept_from(socket_, accepted.peer);
    if (!accepted.socket) {
      // Out of descriptors or memory, no new event comes for the connections that already wait.
      if (errno != EAGAIN) retry_.expire_after(retry_delay);
      return;
    }
    if (tls_) accepted.session = tls_->accept();
    receiver_(std::move(accepted));
  }
  more_.next_turn();
}

}  // namespace fairgate::gateway
