#include "gateway/admin/limit_metrics.hpp"

namespace fairgate::admin {
namespace {

constexpr Metric refused = ours("limit_refused_requests_total", "Requests that a limit refused.");

void add_limit(const Series& series, const policy::Limit& limit, const admission::Books& books) {
  std::size_t keys = 0;
  const policy::LimitTally tally = books.locked([&] {
    for (const auto& measure : limit.measures) keys = std::max(keys, measure->meter->size());
    return *limit.tally;
  });
  series.counter(refused, tally.refused);
  series.counter(ours("limit_paced_requests_total", "Requests that a RateLimit made wait."),
                 tally.paced);
  series.counter(
      ours("limit_shadowed_requests_total", "Requests that a shadow RateLimit would have refused."),
      tally.shadowed);
  series.gauge(ours("limit_keys", "Keys that a RateLimit has a counter for."), keys);
}

void add_store(const Series& series, const store::Site& site) {
  series.gauge(ours("store_up", "1 while the store answers."), site.is_up());
  series.counter(ours("store_errors_total", "Connections to the store that failed."),
                 site.errors());
  series.counter(ours("store_fallbacks_total", "Decisions that were left to store.onFailure."),
                 site.decided_without);
}

}  // namespace

void add_limit_metrics(const Series& series, const gateway::State& state,
                       const gateway::Snapshot& snapshot) {
  for (const policy::Limit& limit : snapshot.limits.all()) {
    add_limit(series.with("limit", limit.settings.name), limit, state.books);
  }
  if (!snapshot.policy.config().event_limits.empty()) {
    series.with("limit", policy::EventLimits::name).counter(refused, state.books.locked([&] {
      return snapshot.limits.events().refused();
    }));
  }
  if (snapshot.store) add_store(series, *snapshot.store);
  series.counter(ours("state_write_errors_total", "Failed writes of usage to the stateDir."),
                 state.archive->errors());
}

}  // namespace fairgate::admin
