#include "gateway/server.hpp"

#include <algorithm>

#include "gateway/log.hpp"
#include "gateway/net/loop_thread.hpp"
#include "gateway/process.hpp"

namespace fairgate::gateway {
namespace {

constexpr Duration resolve_interval = std::chrono::seconds{5};
constexpr std::size_t max_admin_connections = 64;
constexpr std::size_t other_descriptors = 64 + max_admin_connections;

// A client's connection may need one to an upstream as well.
std::size_t connection_limit(const config::Bounds& bounds, std::size_t descriptors) {
  if (bounds.connections != 0) return bounds.connections;
  return (descriptors - std::min(other_descriptors, descriptors / 2)) / 2;
}

// Adds one to each count for as long as the result lives.
template <class... Counts>
std::shared_ptr<void> count_in(Counts&... counts) {
  (++counts, ...);
  return {nullptr, [&counts...](void*) { (--counts, ...); }};
}

}  // namespace

Server::Server(config::Config config, Settings settings)
    : state_{std::move(settings)},
      descriptors_{raise_descriptor_limit()},
      resolver_{control_, [this] { resolve_names(); }} {
  for (std::size_t i = 0; i < state_.settings.threads; ++i) workers_.emplace_back(state_, i);
  for (const config::Listener& listener : config.gateway.listeners) {
    listeners_.emplace_back(listener, workers_.front().loop,
                            [this](http::Accepted accepted) { hand_over(std::move(accepted)); });
  }
  admin_listener_.emplace(config.gateway.admin.listener, service_,
                          [this](http::Accepted accepted) { serve_admin(std::move(accepted)); });
  admin_.emplace(state_, service_, admin_listener_->is_loopback());
  state_.sources.on_change([this] { control_.post([this] { apply(files_); }); });
  apply(std::move(config));
  if (followers_.await_first_news()) apply(files_);
}

void Server::apply(config::Config files) {
  const auto next = std::make_shared<Snapshot>(state_.sources.merge(files), state_,
                                               state_.snapshot().get(), control_);
  files_ = std::move(files);
  followers_.follow(files_);
  state_.publish(next);
  for (Worker& worker : workers_) worker.adopt(next);
}

void Server::run() {
  const Signals signals{control_, [this](int) { control_.stop(); }};
  const net::LoopThread service{service_, "service"};
  std::list<net::LoopThread> threads;
  for (Worker& worker : workers_) threads.emplace_back(worker.loop, "worker");
  resolver_.expire_after(resolve_interval);
  announce();
  control_.run();
  log::info("stopping");
}

void Server::announce() const {
  const auto snapshot = state_.snapshot();
  for (const config::Backend& backend : snapshot->policy.config().backends) {
    std::string servers;
    for (const config::ServerUrl& url : backend.servers) servers += " " + url.text();
    log::info("backend {} ({}):{}", backend.name, name_of(backend.protocol), servers);
  }
  for (const Listener& listener : listeners_) log::info("listening on {}", listener.url());
  log::info("admin on {}", admin_listener_->url());
}

void Server::hand_over(http::Accepted accepted) {
  const auto snapshot = state_.snapshot();
  if (state_.connections >= connection_limit(snapshot->gateway().bounds, descriptors_)) return;
  Worker& worker = *std::ranges::min_element(
      workers_, {}, [](const Worker& candidate) { return candidate.connections.load(); });
  accepted.slot = count_in(state_.connections, worker.connections);
  worker.loop.post([&worker, moved = std::make_shared<http::Accepted>(std::move(accepted))] {
    new http::Http1Server{worker.loop, worker, std::move(*moved),
                          worker.snapshot->gateway().timeouts};
  });
}

void Server::serve_admin(http::Accepted accepted) {
  if (admin_connections_ >= max_admin_connections) return;
  accepted.slot = count_in(admin_connections_);
  new http::Http1Server{service_, *admin_, std::move(accepted),
                        state_.snapshot()->gateway().timeouts};
}

void Server::resolve_names() {
  const auto snapshot = state_.snapshot();
  for (const Backend& backend : snapshot->backends) backend.state->fleet.resolve();
  resolver_.expire_after(resolve_interval);
}

}  // namespace fairgate::gateway
