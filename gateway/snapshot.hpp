// The running configuration. A request keeps the Snapshot that it arrived under to its end; what
// must carry on across a reload is in the State that snapshots point to.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "gateway/admission/buffer_budget.hpp"
#include "gateway/admission/ticket.hpp"
#include "gateway/cluster/ledger.hpp"
#include "gateway/identity/identifier.hpp"
#include "gateway/identity/reviewer.hpp"
#include "gateway/inference/shared_models.hpp"
#include "gateway/lifecycle.hpp"
#include "gateway/policy/policy.hpp"
#include "gateway/record/access_log.hpp"
#include "gateway/record/counters.hpp"
#include "gateway/record/flows.hpp"
#include "gateway/sources.hpp"
#include "gateway/store/archive.hpp"
#include "gateway/upstream/fleet.hpp"

namespace fairgate::gateway {

// What the command line settles for the life of the process.
struct Settings {
  std::size_t threads = 1;
  bool debug_headers = false;
  std::string access_log;             // Empty: none.
  std::function<void()> start_flood;  // Only the demo has one.
};

struct Snapshot;

// The gateway-wide part of what outlives snapshots. Any thread may use it.
class State {
 public:
  explicit State(Settings given);

  [[nodiscard]] std::shared_ptr<const Snapshot> snapshot() const;
  void publish(std::shared_ptr<const Snapshot> next);

  const Settings settings;
  Sources sources;
  Lifecycle lifecycle;
  admission::BufferBudget buffers;
  admission::Books books;
  std::optional<store::Archive> archive;  // For as long as there is a Server.
  admission::LongRunningCount long_running = 0;
  std::atomic<std::size_t> connections = 0;
  std::vector<record::Counters> unrouted;  // By worker: the requests that had no backend.
  record::Flows flows{settings.threads};
  std::optional<record::AccessLog> access_log;

 private:
  mutable std::mutex lock_;
  std::shared_ptr<const Snapshot> snapshot_;
};

// A backend's part. It is kept for as long as the backend has the same name and protocol.
struct BackendState {
  BackendState(config::Protocol protocol, std::size_t workers);

  std::shared_ptr<admission::Gate> gate;
  upstream::Fleet fleet;
  std::unique_ptr<identity::Reviewer> reviewer;  // Only of a kubernetes backend.
  cluster::Ledger ledger;
  inference::SharedModels models;
  std::vector<record::Counters> counters;  // By worker.
};

struct Backend {
  const policy::Backend& policy;
  std::shared_ptr<BackendState> state;
  admission::Entrance entrance;
  std::string authorization;  // The field value that carries our own key; empty if we have none.
};

struct Snapshot {
  // Puts the configuration in force in the backends' gates. It asks DNS about new names, and `loop`
  // is the calling thread's. If it throws std::runtime_error, nothing has changed.
  Snapshot(config::Config config, State& state, const Snapshot* previous, net::Loop& loop);

  [[nodiscard]] const config::Gateway& gateway() const { return policy.config().gateway; }

  policy::Policy policy;
  policy::Limits limits;
  std::shared_ptr<store::Site> store;  // Null if there is none.
  identity::Identifier identifier;
  std::vector<Backend> backends;  // As the policy's.
};

}  // namespace fairgate::gateway
