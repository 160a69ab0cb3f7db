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
#include "gateway/cluster/followers.hpp"
#include "gateway/listener.hpp"
#include "gateway/upstream/monitor.hpp"
#include "gateway/worker.hpp"

namespace fairgate::gateway {

class Server {
 public:
  // Binds every address. Throws std::runtime_error, saying what could not be used.
  Server(config::Config config, Settings settings);

  // Serves until SIGINT or SIGTERM. See Signals::block.
  void run();

  [[nodiscard]] const Listener& first_listener() const { return listeners_.front(); }
  [[nodiscard]] const Listener& admin_listener() const { return *admin_listener_; }

 private:
  void apply(config::Config files);
  void hand_over(http::Accepted accepted);
  void serve_admin(http::Accepted accepted);
  void resolve_names();
  void announce() const;

  State state_;
  config::Config files_;  // What is in force, without the objects of other sources.
  std::size_t descriptors_;
  std::atomic<std::size_t> admin_connections_ = 0;
  net::Loop control_;
  net::Loop service_;
  std::list<Worker> workers_;
  std::list<Listener> listeners_;
  std::optional<Listener> admin_listener_;
  std::optional<admin::Admin> admin_;
  upstream::Monitor monitor_{state_, service_};
  net::Timer resolver_;
  cluster::Followers followers_{state_.sources};
};

}  // namespace fairgate::gateway
