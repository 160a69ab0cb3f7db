#include "gateway/listener.hpp"

#include <sys/socket.h>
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

Listener::Listener(const config::Listener& settings, net::Loop& loop, Receiver receiver,
                   std::function<void()> on_out_of_descriptors)
    : address_{net::resolve(settings.address.host, settings.address.port).front()},
      receiver_{std::move(receiver)},
      on_out_of_descriptors_{std::move(on_out_of_descriptors)},
      more_{loop, [this] { accept(); }},
      retry_{loop, [this] { accept(); }} {
  adopt(prepare(settings));
  socket_ = net::listen_on(address_);
  if (!loop.watch(socket_, *this)) throw std::system_error{errno, std::generic_category(), url()};
}

std::shared_ptr<const Listener::Tls> Listener::prepare(const config::Listener& settings) {
  if (!settings.tls) return nullptr;
  if (auto current = tls(); current && current->settings == *settings.tls) return current;
  const std::optional<net::KeyPair>& given = settings.tls->key_pair;
  if (!given && !self_signed_) self_signed_ = net::self_signed(own_names(settings.address));
  const net::KeyPair& identity = given ? *given : *self_signed_;
  try {
    return std::make_shared<Tls>(*settings.tls,
                                 net::TlsContext::server(identity, settings.tls->client_ca_pem),
                                 identity.cert_pem);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error{"TLS on " + settings.address.text() + ": " + error.what()};
  }
}

void Listener::adopt(std::shared_ptr<const Tls> tls) {
  const std::lock_guard lock{tls_lock_};
  tls_.swap(tls);
}

std::shared_ptr<const Listener::Tls> Listener::tls() const {
  const std::lock_guard lock{tls_lock_};
  return tls_;
}

std::string Listener::certificate_pem() const { return tls() ? tls()->certificate_pem : ""; }

std::string Listener::url() const { return (tls() ? "https://" : "http://") + address_.text(); }

std::string Listener::local_url() const {
  if (address_.ip() != "0.0.0.0" && address_.ip() != "::") return url();
  return (tls() ? "https://127.0.0.1:" : "http://127.0.0.1:") + std::to_string(address_.port());
}

bool Listener::is_loopback() const {
  const auto address = config::Address::parse(address_.ip());
  return address && address->is_loopback();
}

void Listener::accept() {
  for (int i = 0; i < accepts_per_turn; ++i) {
    if (!socket_ || !accept_one()) return;
  }
  more_.next_turn();
}

bool Listener::accept_one() {
  http::Accepted accepted;
  accepted.socket = net::accept_from(socket_, accepted.peer);
  if (!accepted.socket) {
    const int cause = errno;
    if (cause == EMFILE || cause == ENFILE) on_out_of_descriptors_();
    // Out of descriptors or memory, no new event comes for the connections that already wait.
    if (cause != EAGAIN) retry_.expire_after(retry_delay);
    return false;
  }
  if (const auto secured = tls()) accepted.session = secured->context.accept();
  receiver_(std::move(accepted));
  return true;
}

// Closing would reset the connections in the backlog.
void Listener::close() {
  for (int taken = 0; taken < SOMAXCONN && accept_one();) ++taken;
  socket_.close();
}

}  // namespace fairgate::gateway
