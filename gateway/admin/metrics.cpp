#include "gateway/admin/metrics.hpp"

#include <prometheus/collectable.h>
#include <prometheus/text_serializer.h>

#include "gateway/admin/apf_metrics.hpp"
#include "gateway/admin/limit_metrics.hpp"
#include "gateway/admin/series.hpp"
#include "gateway/admin/server_metrics.hpp"
#include "gateway/inference/metrics.hpp"

namespace fairgate::admin {
namespace {

using record::Counters;

void add_requests(const Series& series, const std::vector<Counters>& workers) {
  const auto total = [&workers](auto&& pick) {
    std::uint64_t sum = 0;
    for (const Counters& counters : workers) sum += pick(counters).get();
    return sum;
  };
  for (std::size_t i = 0; i < policy::reasons.size(); ++i) {
    series.with("reason", std::string{policy::reasons[i].word})
        .counter(ours("rejected_requests_total", "Requests that the gateway itself refused."),
                 total([i](const Counters& counters) -> auto& { return counters.refusals[i]; }));
  }
  for (std::size_t status = 0; status < workers.front().replies.size(); ++status) {
    const std::uint64_t replies =
        total([status](const Counters& counters) -> auto& { return counters.replies[status]; });
    if (replies == 0) continue;
    series.with("code", std::to_string(status))
        .counter(ours("upstream_replies_total", "Replies that an upstream gave."), replies);
  }
  for (std::size_t i = 0; i < policy::refuser_names.size(); ++i) {
    const std::uint64_t refusals =
        total([i](const Counters& counters) -> auto& { return counters.upstream_refusals[i]; });
    if (refusals == 0) continue;
    series.with("reason", std::string{policy::refuser_names[i]})
        .counter(ours("upstream_refusals_total", "Requests that an apiserver refused."), refusals);
  }
  series.counter(ours("cut_requests_total", "Requests that ended without a whole reply."),
                 total([](const Counters& counters) -> auto& { return counters.cut; }));
}

void add_lifecycle(const Series& series, const gateway::Lifecycle& lifecycle) {
  constexpr Metric reloads = ours("config_reloads_total", "Reloads of the configuration's files.");
  series.with("result", "success").counter(reloads, lifecycle.reloads);
  series.with("result", "failure").counter(reloads, lifecycle.failed_reloads);
  series.gauge(ours("config_last_reload_successful", "0 while the files are not what is in force."),
               lifecycle.files_in_force.load());
  series.gauge(ours("draining", "1 once the gateway is stopping."), lifecycle.stopping.load());
  series.counter(ours("refused_connections_total", "Connections that found no room."),
                 lifecycle.refused_connections);
  series.counter(ours("shed_connections_total", "Connections closed to make room."),
                 lifecycle.shed_connections);
  series.counter(ours("descriptor_shortages_total", "Times that the limit on open files was hit."),
                 lifecycle.descriptor_shortages);
}

void add_process(const Series& series, const gateway::State& state) {
  add_lifecycle(series, state.lifecycle);
  series.gauge(ours("connections", "Open client connections."), state.connections.load());
  series.gauge(ours("buffered_bytes", "Bytes counted against bounds.bufferBytes."),
               state.buffers.held());
  series.gauge(ours("long_running_requests", "Open exec, attach, log and proxy requests."),
               state.long_running.load());
  if (state.access_log) {
    series.counter(ours("access_log_dropped_batches_total",
                        "Batches of access log lines that were dropped behind a slow disk."),
                   state.access_log->dropped_batches());
  }
}

class Collector final : public prometheus::Collectable {
 public:
  Collector(const gateway::State& state, const gateway::Snapshot& snapshot, net::Loop& loop)
      : state_{state}, snapshot_{snapshot}, loop_{loop} {}

  [[nodiscard]] std::vector<prometheus::MetricFamily> Collect() const override {
    Families families;
    const Series all{families};
    add_process(all, state_);
    add_limit_metrics(all, state_, snapshot_);
    add_requests(all.with("backend", ""), state_.unrouted);
    for (const gateway::Backend& backend : snapshot_.backends) {
      const Series series = all.with("backend", backend.policy.settings.name);
      add_requests(series, backend.state->counters);
      add_server_metrics(series, backend.state->fleet);
      inference::add_model_metrics(series, backend.state->models);
      if (backend.policy.settings.max_in_flight) continue;
      add_apf_metrics(series, backend.state->gate->with_seating(
                                  loop_, [](policy::Seating& seating, Instant now, apf::Changes&) {
                                    return seating.scheduler().report(now);
                                  }));
    }
    return flatten(std::move(families));
  }

 private:
  const gateway::State& state_;
  const gateway::Snapshot& snapshot_;
  net::Loop& loop_;
};

}  // namespace

std::string scrape(const gateway::State& state, const gateway::Snapshot& snapshot,
                   net::Loop& loop) {
  return prometheus::TextSerializer{}.Serialize(Collector{state, snapshot, loop}.Collect());
}

}  // namespace fairgate::admin
