#include "gateway/upstream/fleet.hpp"

#include <algorithm>
#include <stdexcept>

#include "gateway/log.hpp"

namespace fairgate::upstream {
namespace {

using policy::Health;
using Addresses = std::vector<net::SocketAddress>;

constexpr std::size_t index_of(Channel channel) { return static_cast<std::size_t>(channel); }

Addresses look_up(const config::ServerUrl& url) {
  try {
    return net::resolve(url.peer.host, url.peer.port);
  } catch (const std::runtime_error&) {
    return {};
  }
}

// One server for each address of a `dns+` name; otherwise one, which has all the addresses.
std::vector<std::pair<std::string, Addresses>> servers_at(const config::ServerUrl& url,
                                                          const Addresses& addresses) {
  if (addresses.empty()) return {};
  if (!url.dns) return {{url.text(), addresses}};
  std::vector<std::pair<std::string, Addresses>> servers;
  for (const net::SocketAddress& address : addresses) {
    servers.push_back({std::string{url.scheme()} + "://" + address.text(), {address}});
  }
  return servers;
}

}  // namespace

// ---- Leases ----

Fleet::Lease::Lease(Fleet& fleet, const Wish& wish, bool repeat)
    : fleet_{fleet}, lasting_{wish.lasting}, repeat_{repeat} {
  const std::lock_guard lock{fleet.lock_};
  if (fleet.routes_.empty()) return;
  route_ = fleet.routes_[fleet.balancer_.choose(fleet.loads_, wish.affinity, lasting_)];
  Server& server = *route_->server;
  endpoint_ = &route_->addresses[server.preferred][index_of(wish.channel)];
  was_unreachable_ = server.health == Health::unreachable;
  ++server.requests;
  ++(lasting_ ? server.lasting : server.open);
  ++fleet.open_;
  if (repeat) ++fleet.repeats_;
}

Fleet::Lease::~Lease() {
  if (!route_) return;
  const std::lock_guard lock{fleet_.lock_};
  --(lasting_ ? route_->server->lasting : route_->server->open);
  --fleet_.open_;
  if (repeat_) --fleet_.repeats_;
}

void Fleet::Lease::report_answer() {
  if (!std::exchange(was_unreachable_, false)) return;
  fleet_.set_health(std::unique_lock{fleet_.lock_}, *route_, *endpoint_, Health::healthy, {});
}

void Fleet::Lease::report_failure(Health health, std::string_view cause, Instant now) {
  std::unique_lock lock{fleet_.lock_};
  route_->server->failed_at = now;
  fleet_.set_health(std::move(lock), *route_, *endpoint_, health, cause);
}

// ---- Health and load ----

void Fleet::set_health(std::unique_lock<std::mutex> lock, const Route& route,
                       const Endpoint& endpoint, Health health, std::string_view cause) {
  Server& server = *route.server;
  const auto current = find(server.id);
  if (!current) return;
  const auto& addresses = current->addresses;
  if (health == Health::unreachable && addresses[server.preferred][0].address == endpoint.address) {
    server.preferred = (server.preferred + 1) % addresses.size();
  }
  if (std::exchange(server.health, health) == health) return;
  seats_ = policy::divide_seats(stated_seats_, replicas_, loads_);
  lock.unlock();

  if (health == Health::healthy) return log::info("{} is healthy", server.name);
  if (health == Health::unready) return log::warning("{} is not ready: {}", server.name, cause);
  log::warning("cannot reach {} at {}: {}", server.name, endpoint.address.text(), cause);
}

void Fleet::report_check(const Contact& contact, Health health, std::string_view cause) {
  std::unique_lock lock{lock_};
  const auto route = find(contact.server.id);
  // A request that failed since the check began knows better.
  if (!route || route->server->failed_at != contact.server.failed_at) return;
  set_health(std::move(lock), *route, contact.endpoint, health, cause);
}

void Fleet::report_engine(std::uint32_t server, std::optional<std::int32_t> seats,
                          std::optional<policy::EngineLoad> load) {
  const std::lock_guard lock{lock_};
  const auto route = find(server);
  if (!route) return;
  route->server->engine = load;
  if (std::exchange(route->server->found_seats, seats) == seats) return;
  seats_ = policy::divide_seats(stated_seats_, replicas_, loads_);
}

std::shared_ptr<const Fleet::Route> Fleet::find(std::uint32_t server) const {
  const auto found = std::ranges::find(loads_, server, &policy::ServerLoad::id);
  return found == loads_.end() ? nullptr
                               : routes_[static_cast<std::size_t>(found - loads_.begin())];
}

std::int32_t Fleet::open_on(std::uint32_t server) const {
  const std::lock_guard lock{lock_};
  const auto route = find(server);
  return route ? route->server->open : 0;
}

std::int32_t Fleet::seats() const {
  const std::lock_guard lock{lock_};
  return seats_;
}

std::size_t Fleet::size() const {
  const std::lock_guard lock{lock_};
  return routes_.size();
}

bool Fleet::may_repeat() const {
  const std::lock_guard lock{lock_};
  return policy::may_repeat(repeats_, open_);
}

std::vector<ServerReport> Fleet::report() const {
  const std::lock_guard lock{lock_};
  std::vector<ServerReport> servers;
  servers.reserve(routes_.size());
  for (const auto& route : routes_) servers.push_back(*route->server);
  return servers;
}

std::vector<Fleet::Contact> Fleet::contacts() const {
  const std::lock_guard lock{lock_};
  std::vector<Contact> all;
  for (const Health health : {Health::healthy, Health::unready, Health::unreachable}) {
    for (const auto& route : routes_) {
      const Server& server = *route->server;
      if (server.health != health) continue;
      all.push_back({server, route->addresses[server.preferred][index_of(Channel::probe)], key_});
    }
  }
  return all;
}

// ---- Membership ----

Fleet::Plan Fleet::plan(const config::Backend& backend, std::int32_t replicas) const {
  Plan next{.urls = backend.servers,
            .tls = backend.tls,
            .front_proxy = backend.front_proxy,
            .key = backend.bearer_token,
            .seats = backend.seats,
            .replicas = replicas,
            .contexts = plan_.contexts,
            .tls_generation = plan_.tls_generation};
  if (next.tls != plan_.tls || next.front_proxy != plan_.front_proxy) {
    next.contexts = {};
    ++next.tls_generation;
  }
  if (!next.contexts.front() && std::ranges::any_of(next.urls, &config::ServerUrl::tls)) {
    for (std::size_t i = 0; i < channels; ++i) {
      next.contexts[i] = net::TlsContext::client(
          {.ca = next.tls.ca_pem,
           .identity = i == index_of(Channel::front_proxy) ? next.front_proxy : std::nullopt,
           .verify = !next.tls.insecure_skip_verify});
    }
  }
  for (const config::ServerUrl& url : next.urls) {
    const auto known = plan_.addresses.find(url.text());
    const bool is_new = known == plan_.addresses.end();
    const Addresses& found = next.addresses[url.text()] = is_new ? look_up(url) : known->second;
    if (is_new && found.empty()) log::warning("{} has no address yet; still trying", url.text());
  }
  return next;
}

void Fleet::adopt(Plan plan) {
  plan_ = std::move(plan);
  follow_plan();
}

// DNS may be what has failed, so a name that stops resolving keeps its addresses. Those of a `dns+`
// name go once they are dead, since they may be given to a stranger.
void Fleet::resolve() {
  for (const config::ServerUrl& url : plan_.urls) {
    Addresses& known = plan_.addresses[url.text()];
    if (Addresses found = look_up(url); !found.empty()) {
      if (!std::ranges::is_permutation(found, known)) known = std::move(found);
    } else if (url.dns) {
      forget_unreachable(known);
    }
  }
  follow_plan();
}

void Fleet::forget_unreachable(Addresses& addresses) const {
  for (const Contact& contact : contacts()) {
    if (contact.server.health == Health::unreachable) erase(addresses, contact.endpoint.address);
  }
}

// A server keeps its health and load by its name, and its connections while nothing has changed.
std::shared_ptr<const Fleet::Route> Fleet::route_to(const config::ServerUrl& url,
                                                    const std::string& name, const Addresses& to) {
  auto route = std::make_shared<Route>(Route{.tls_generation = plan_.tls_generation});
  if (const auto found = by_name_.find(name); found != by_name_.end()) {
    const Route& old = *found->second;
    const auto same = [&](const auto& endpoints, const net::SocketAddress& address) {
      return endpoints[0].address == address && endpoints[0].authority == url.peer.text();
    };
    if (old.tls_generation == plan_.tls_generation && std::ranges::equal(old.addresses, to, same)) {
      return found->second;
    }
    route->server = old.server;
  } else {
    route->server = std::make_shared<Server>();
    route->server->id = ++servers_made_;
    route->server->name = name;
  }
  const std::string& tls_name =
      plan_.tls.server_name.empty() ? url.peer.host : plan_.tls.server_name;
  for (const net::SocketAddress& address : to) {
    auto& endpoints = route->addresses.emplace_back();
    for (std::size_t i = 0; i < channels; ++i) {
      endpoints[i] = {address, url.peer.text(), url.tls ? plan_.contexts[i] : std::nullopt,
                      tls_name, url.h2c};
    }
  }
  return route;
}

std::vector<std::shared_ptr<const Fleet::Route>> Fleet::planned_routes() {
  std::vector<std::shared_ptr<const Route>> routes;
  std::map<std::string, std::shared_ptr<const Route>> by_name;
  for (const config::ServerUrl& url : plan_.urls) {
    for (const auto& [name, addresses] : servers_at(url, plan_.addresses[url.text()])) {
      if (routes.size() == max_servers || by_name.contains(name)) continue;
      routes.push_back(by_name[name] = route_to(url, name, addresses));
      if (!by_name_.empty() && !by_name_.contains(name)) log::info("{} has joined", name);
    }
  }
  for (const auto& [name, route] : by_name_) {
    if (!by_name.contains(name)) log::info("{} has left", name);
  }
  by_name_ = std::move(by_name);
  return routes;
}

void Fleet::follow_plan() {
  const std::uint32_t last_old = servers_made_;
  auto routes = planned_routes();
  // A newcomer may still be starting, so it waits for a check if others can serve meanwhile.
  const bool any_stays = routes.size() > servers_made_ - last_old;

  const std::lock_guard lock{lock_};
  routes_.swap(routes);
  loads_.clear();
  for (const auto& route : routes_) {
    Server& server = *route->server;
    if (server.id > last_old && any_stays) server.health = Health::unready;
    server.preferred %= route->addresses.size();
    loads_.push_back(&server);
  }
  key_ = plan_.key;
  stated_seats_ = plan_.seats;
  replicas_ = plan_.replicas;
  seats_ = policy::divide_seats(stated_seats_, replicas_, loads_);
}

}  // namespace fairgate::upstream
