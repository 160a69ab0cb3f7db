#include "gateway/snapshot.hpp"

#include <random>
#include <stdexcept>

namespace fairgate::gateway {
namespace {

std::shared_ptr<BackendState> state_for(const config::Backend& settings, const Snapshot* previous,
                                        std::size_t workers) {
  if (previous != nullptr) {
    for (const Backend& old : previous->backends) {
      const config::Backend& was = old.policy.settings;
      if (was.name == settings.name && was.protocol == settings.protocol) return old.state;
    }
  }
  auto state = std::make_shared<BackendState>(settings.protocol, workers);
  if (settings.protocol == config::Protocol::kubernetes) {
    state->reviewer = std::make_unique<identity::Reviewer>(
        std::shared_ptr<upstream::Fleet>{state, &state->fleet}, workers);
  }
  return state;
}

std::shared_ptr<store::Site> site_for(const std::optional<config::Store>& settings,
                                      const Snapshot* previous) {
  if (previous != nullptr && previous->gateway().store == settings) return previous->store;
  return settings ? std::make_shared<store::Site>(*settings) : nullptr;
}

}  // namespace

State::State(Settings given) : settings{std::move(given)}, unrouted(settings.threads) {
  if (!settings.access_log.empty()) access_log.emplace(settings.access_log);
}

std::shared_ptr<const Snapshot> State::snapshot() const {
  const std::lock_guard lock{lock_};
  return snapshot_;
}

void State::publish(std::shared_ptr<const Snapshot> next) {
  const std::lock_guard lock{lock_};
  snapshot_.swap(next);
}

BackendState::BackendState(config::Protocol protocol, std::size_t workers)
    : gate{std::make_shared<admission::Gate>(protocol)}, counters(workers) {}

Snapshot::Snapshot(config::Config config, State& state, const Snapshot* previous, net::Loop& loop)
    : policy{std::move(config)},
      limits{policy.config(),
             previous != nullptr ? &previous->limits : nullptr,
             {.seed = std::random_device{}(), .durable = !gateway().state_dir.empty()}},
      store{site_for(gateway().store, previous)},
      identifier{gateway()} {
  std::vector<std::pair<std::shared_ptr<BackendState>, upstream::Fleet::Plan>> plans;
  for (const config::Backend& settings : policy.config().backends) {
    const auto kept = state_for(settings, previous, state.settings.threads);
    try {
      plans.emplace_back(kept, kept->fleet.plan(settings, gateway().replicas));
    } catch (const std::runtime_error& error) {
      throw std::runtime_error{"Backend " + settings.name + ": " + error.what()};
    }
  }
  state.archive->restore(limits);

  // Whatever can fail comes before this line.
  const ratelimit::WallTime wall = std::chrono::system_clock::now();
  state.books.locked([&] { limits.commit({loop.now(), wall, wall}); });
  state.archive->follow(limits);
  state.buffers.set_limit(gateway().bounds.buffer_bytes);
  for (const policy::Backend& backend : policy.backends()) {
    const config::Backend& settings = backend.settings;
    const auto& kept = plans[backend.index].first;
    kept->fleet.adopt(std::move(plans[backend.index].second));
    policy::Lanes lanes = kept->gate->with_seating(
        loop, [&](policy::Seating& seating, Instant now, apf::Changes& changes) {
          return seating.configure(settings, kept->fleet.seats(), now, changes);
        });
    backends.push_back({backend,
                        kept,
                        {backend, kept->gate, std::move(lanes), state.long_running,
                         gateway().bounds.long_running, limits, state.books},
                        settings.bearer_token.empty() ? "" : "Bearer " + settings.bearer_token});
  }
}

}  // namespace fairgate::gateway
