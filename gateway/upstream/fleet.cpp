#include "gateway/upstream/fleet.hpp"

#include <algorithm>
#include <stdexcept>

#include "gateway/log.hpp"

namespace fairgate::upstream {
namespace {

constexpr Duration suspicion = std::chrono::seconds{1};

bool same_addresses(const std::vector<Endpoint>& a, const std::vector<Endpoint>& b) {
  return std::ranges::is_permutation(a, b, {}, &Endpoint::address, &Endpoint::address);
}

}  // namespace

Fleet::Lease::Lease(Fleet& fleet, Instant now, bool repeat) : fleet_{fleet}, repeat_{repeat} {
  const std::lock_guard lock{fleet.lock_};
  if (fleet.servers_.empty()) return;
  server_ = fleet.servers_[policy::choose_server(fleet.loads_, fleet.turn_++, now)];
  endpoint_ = &server_->endpoints[server_->preferred];
  ++server_->open;
  ++fleet.open_;
  if (repeat) ++fleet.repeats_;
}

Fleet::Lease::~Lease() {
  if (!server_) return;
  std::unique_lock lock{fleet_.lock_};
  --server_->open;
  --fleet_.open_;
  if (repeat_) --fleet_.repeats_;
  if (answered_ && std::exchange(server_->failing, false)) {
    lock.unlock();
    log::info("{} answers again", server_->url.text());
  }
}

void Fleet::Lease::report_unreachable(std::string_view cause, Instant now) {
  std::unique_lock lock{fleet_.lock_};
  server_->suspect_until = now + suspicion;
  const auto failed = static_cast<std::size_t>(endpoint_ - server_->endpoints.data());
  server_->preferred = (failed + 1) % server_->endpoints.size();
  if (std::exchange(server_->failing, true)) return;
  lock.unlock();
  log::warning("cannot reach {} at {}: {}", server_->url.text(), endpoint_->address.text(), cause);
}

bool Fleet::may_repeat() const {
  const std::lock_guard lock{lock_};
  return policy::may_repeat(repeats_, open_);
}

void Fleet::configure(const config::Backend& backend) {
  if (backend.servers == urls_ && backend.tls == tls_settings_) return;
  if (std::ranges::any_of(backend.servers, &config::ServerUrl::tls)) {
    tls_ = net::TlsContext::client(
        {.ca = backend.tls.ca_pem, .verify = !backend.tls.insecure_skip_verify});
  }
  urls_ = backend.servers;
  tls_settings_ = backend.tls;
  known_.assign(urls_.size(), nullptr);
  resolve();
  for (std::size_t i = 0; i < urls_.size(); ++i) {
    if (!known_[i]) log::warning("{} has no address yet; still trying", urls_[i].text());
  }
}

std::shared_ptr<Fleet::Server> Fleet::look_up(const config::ServerUrl& url) const {
  auto server = std::make_shared<Server>();
  server->url = url;
  const std::string& name =
      tls_settings_.server_name.empty() ? url.peer.host : tls_settings_.server_name;
  try {
    for (const net::SocketAddress& address : net::resolve(url.peer.host, url.peer.port)) {
      server->endpoints.push_back({address, url.peer.text(), url.tls ? tls_ : std::nullopt, name});
    }
  } catch (const std::runtime_error&) {
    return nullptr;
  }
  return server;
}

// A name that stops resolving keeps its last addresses.
void Fleet::resolve() {
  for (std::size_t i = 0; i < urls_.size(); ++i) {
    auto found = look_up(urls_[i]);
    if (found && !(known_[i] && same_addresses(known_[i]->endpoints, found->endpoints))) {
      known_[i] = std::move(found);
    }
  }
  const std::lock_guard lock{lock_};
  servers_ = known_;
  std::erase(servers_, nullptr);
  loads_.clear();
  for (const auto& server : servers_) loads_.push_back(server.get());
}

}  // namespace fairgate::upstream
