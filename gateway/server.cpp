#include "gateway/server.hpp"

#include <algorithm>
#include <csignal>

#include "gateway/log.hpp"
#include "gateway/net/loop_thread.hpp"
#include "gateway/process.hpp"
#include "gateway/shedding.hpp"

namespace fairgate::gateway {
namespace {

constexpr Duration resolve_interval = std::chrono::seconds{5};
constexpr Duration sweep_interval = std::chrono::milliseconds{250};
constexpr std::size_t max_admin_connections = 64;

// The first setting that differs and is fixed for the life of the process, or nothing.
const char* fixed_difference(const config::Gateway& running, const config::Gateway& wanted) {
  const auto same_socket = [](const config::Listener& a, const config::Listener& b) {
    return a.address == b.address && a.tls.has_value() == b.tls.has_value();
  };
  if (!std::ranges::equal(running.listeners, wanted.listeners, same_socket)) {
    return "the listeners' addresses, or which of them have tls,";
  }
  if (!same_socket(running.admin.listener, wanted.admin.listener)) {
    return "admin.address, or whether admin has tls,";
  }
  return running.state_dir != wanted.state_dir ? "stateDir" : nullptr;
}

}  // namespace

Server::Server(const config::Options& options, config::Loaded loaded, Settings settings)
    : state_{std::move(settings)},
      resolver_{control_, [this] { resolve_names(); }},
      reloader_{control_, options, loaded.files, state_.lifecycle,
                [this](config::Config files) { return reload(std::move(files)); }} {
  config::Config config = std::move(loaded.config).value();
  state_.archive.emplace(config.gateway.state_dir, state_.books);
  for (std::size_t i = 0; i < state_.settings.threads; ++i) workers_.emplace_back(state_, i);
  for (const config::Listener& listener : config.gateway.listeners) {
    listeners_.emplace_back(
        listener, workers_.front().loop,
        [this](http::Accepted accepted) { reception_.receive(std::move(accepted)); },
        [this] { reception_.on_out_of_descriptors(); });
  }
  admin_listener_.emplace(config.gateway.admin.listener, service_,
                          [this](http::Accepted accepted) { serve_admin(std::move(accepted)); });
  api_.emplace(state_, config,
               api::Endpoint::Threads{service_, control_,
                                      [this](auto done) { when_in_force(std::move(done)); }},
               admin_listener_->is_loopback());
  admin_.emplace(state_, service_, *api_, admin_listener_->is_loopback());
  state_.sources.on_change([this] { control_.post([this] { rebuild(); }); });
  apply(std::move(config));
  if (followers_.await_first_news()) apply(files_);
}

void Server::apply(config::Config files) {
  auto previous = state_.snapshot();
  const auto next =
      std::make_shared<Snapshot>(state_.sources.merge(files), state_, previous.get(), control_);
  files_ = std::move(files);
  followers_.follow(files_);
  state_.publish(next);
  for (Worker& worker : workers_) worker.adopt(next);
  if (previous) retired_.push_back(std::move(previous));
  api_->observe(files_);
  free_retired();
}

void Server::free_retired() {
  std::erase_if(retired_, [](const auto& snapshot) { return snapshot.use_count() == 1; });
  if (!retired_.empty()) sweeper_.expire_after(sweep_interval);
}

bool Server::reload(config::Config files) {
  if (files == files_) return false;
  if (const char* setting = fixed_difference(files_.gateway, files.gateway)) {
    throw std::runtime_error{fmt::format("changing {} needs a restart", setting)};
  }
  std::vector<std::pair<Listener*, std::shared_ptr<const Listener::Tls>>> prepared;
  for (Listener& listener : listeners_) {
    prepared.emplace_back(&listener, listener.prepare(files.gateway.listeners[prepared.size()]));
  }
  prepared.emplace_back(&*admin_listener_, admin_listener_->prepare(files.gateway.admin.listener));
  apply(std::move(files));
  for (auto& [listener, tls] : prepared) listener->adopt(std::move(tls));
  return true;
}

void Server::rebuild() {
  try {
    apply(files_);
  } catch (const std::runtime_error& error) {
    log::error("cannot apply the changed FlowSchemas and levels: {}", error.what());
  }
}

// Each post runs behind the one that it waits for: the rebuild, then a worker's adoption of it.
void Server::when_in_force(std::function<void()> done) {
  control_.post([this, done = std::move(done)] {
    const auto left = std::make_shared<std::atomic<std::size_t>>(workers_.size());
    for (Worker& worker : workers_) {
      worker.loop.post([left, done] {
        if (--*left == 0) done();
      });
    }
  });
}

void Server::run() {
  const Signals signals{control_, [this](int signal) {
                          signal == SIGHUP ? reloader_.reload_now() : drain_.on_signal(signal);
                        }};
  {
    const net::LoopThread service{service_, "service"};
    std::list<net::LoopThread> threads;
    for (Worker& worker : workers_) threads.emplace_back(worker.loop, "worker");
    resolver_.expire_after(resolve_interval);
    announce();
    control_.run();
  }
  state_.archive.reset();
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

// No caller may keep a probe out, or it could have the gateway restarted.
void Server::serve_admin(http::Accepted accepted) {
  if (admin_connections_ >= max_admin_connections &&
      shed_idle_connections(service_, accepted.peer.ip()) == 0 &&
      !shed_busy_connection(service_, accepted.peer.ip())) {
    return;
  }
  accepted.slot = count_in(admin_connections_);
  new http::Http1Server{service_, *admin_, std::move(accepted),
                        state_.snapshot()->gateway().timeouts};
}

void Server::resolve_names() {
  const auto snapshot = state_.snapshot();
  for (const Backend& backend : snapshot->backends) backend.state->fleet.resolve();
  if (snapshot->store) snapshot->store->resolve();
  resolver_.expire_after(resolve_interval);
}

}  // namespace fairgate::gateway
