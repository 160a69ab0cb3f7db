#include "gateway/store/site.hpp"

#include "gateway/log.hpp"

namespace fairgate::store {

Site::Site(config::Store given) : settings{std::move(given)} {
  if (settings.server.tls) tls_ = net::TlsContext::client({.ca = settings.ca_pem});
  resolve();
}

void Site::resolve() {
  try {
    auto found = net::resolve(settings.server.peer.host, settings.server.peer.port);
    const std::lock_guard lock{lock_};
    addresses_ = std::move(found);
  } catch (const std::runtime_error& error) {
    if (addresses().empty()) note_failure(error.what());
  }
}

std::vector<net::SocketAddress> Site::addresses() const {
  const std::lock_guard lock{lock_};
  return addresses_;
}

net::TlsSession Site::new_session() const {
  return tls_ ? tls_->connect(settings.server.peer.host) : nullptr;
}

void Site::note_success() {
  if (state_.exchange(State::up) == State::up) return;
  log::info("the store at {} answers", settings.server.peer.text());
}

void Site::note_failure(std::string_view cause) {
  ++errors_;
  if (state_.exchange(State::down) == State::down) return;
  log::warning("the store at {} is away: {}. Until it is back, {}", settings.server.peer.text(),
               cause,
               settings.on_failure == config::Store::OnFailure::local
                   ? "each replica enforces its share of the global limits"
                   : "requests under a global limit are refused");
}

}  // namespace fairgate::store
