// The whole gateway: its listeners and its threads.
//
// Workers serve requests, and the first also accepts. The service thread answers on the admin
// listener. The control thread, which is the one that calls `run`, takes signals and does what may
// block: DNS and the disk.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "gateway/admin/admin.hpp"
#include "gateway/api/endpoint.hpp"
#include "gateway/cluster/followers.hpp"
#include "gateway/drain.hpp"
#include "gateway/reloader.hpp"
#include "gateway/upstream/monitor.hpp"
#include "gateway/worker.hpp"

namespace fairgate::gateway {

class Server {
 public:
  // `loaded` is a configuration that `options` gave. Binds every address. Throws
  // std::runtime_error, saying what could not be used.
  Server(const config::Options& options, config::Loaded loaded, Settings settings);
  ~Server() { state_.archive.reset(); }  // Its thread may post to our loops.

  // Serves until it has drained, and stores what is left to store. See Signals::block.
  void run();

  [[nodiscard]] const Listener& first_listener() const { return listeners_.front(); }
  [[nodiscard]] const Listener& admin_listener() const { return *admin_listener_; }

 private:
  void apply(config::Config files);
  bool reload(config::Config files);
  void rebuild();
  void free_retired();
  void when_in_force(std::function<void()> done);
  void serve_admin(http::Accepted accepted);
  void resolve_names();
  void announce() const;

  State state_;
  config::Config files_;  // What is in force, without the objects of other sources.
  std::atomic<std::size_t> admin_connections_ = 0;
  net::Loop control_;
  net::Loop service_;
  std::list<Worker> workers_;
  Reception reception_{state_, workers_};
  std::list<Listener> listeners_;
  std::optional<Listener> admin_listener_;
  std::optional<api::Endpoint> api_;
  std::optional<admin::Admin> admin_;
  upstream::Monitor monitor_{state_, service_};
  // Replaced snapshots. A large one takes long to free, so no worker may be its last owner.
  std::vector<std::shared_ptr<const Snapshot>> retired_;
  net::Timer sweeper_{control_, [this] { free_retired(); }};
  net::Timer resolver_;
  Reloader reloader_;
  Drain drain_{state_, control_, workers_, listeners_, reception_};
  cluster::Followers followers_{state_.sources};
};

}  // namespace fairgate::gateway
