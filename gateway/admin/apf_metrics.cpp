#include "gateway/admin/apf_metrics.hpp"

#include <algorithm>

namespace fairgate::admin {
namespace {

void add_lane_counts(const Series& series, const apf::LaneReport& lane) {
  series.gauge({"current_executing_requests", "Requests running now."}, lane.load.executing);
  series.gauge({"current_executing_seats", "Seats held now, additional latency included."},
               lane.load.seats);
  series.gauge({"request_concurrency_in_use", "The former name of current_executing_seats."},
               lane.load.seats);
  series.gauge({"current_inqueue_requests", "Requests waiting now."}, lane.load.waiting);
  series.gauge({"current_inqueue_seats", "Seats that the waiting requests want."},
               lane.load.waiting_seats);
  series.counter({"dispatched_requests_total", "Requests that started to run."},
                 lane.totals.dispatched);
  series.counter({"request_dispatch_no_accommodation_total",
                  "Times that the next request was wider than the free seats."},
                 lane.no_accommodation);

  const Metric rejected{"rejected_requests_total",
                        "Requests that never ran. A time-out is also a client that left."};
  series.with("reason", "queue-full").counter(rejected, lane.totals.queue_full);
  series.with("reason", "concurrency-limit").counter(rejected, lane.totals.concurrency_limit);
  series.with("reason", "time-out").counter(rejected, lane.totals.timed_out + lane.totals.left);
}

void add_lane_histograms(const Series& series, const apf::LaneReport& lane) {
  const Metric wait{"request_wait_duration_seconds", "Time in a queue, by whether it then ran."};
  series.with("execute", "true").histogram_if_used(wait, lane.wait);
  series.with("execute", "false").histogram_if_used(wait, lane.futile_wait);
  const Metric execution{"request_execution_seconds", "Time from a request's start to its finish."};
  series.with("type", "regular").histogram_if_used(execution, lane.execution);
  series.with("type", "watch").histogram_if_used(execution, lane.watch_execution);
  series.histogram_if_used({"request_queue_length_after_enqueue",
                            "Length of the queue that a request joined, itself included."},
                           lane.queue_length);
  series.histogram_if_used({"watch_count_samples", "Open watches that a write concerned."},
                           lane.watchers);
  series.histogram({"work_estimated_seats", "Seats that a request asked for."}, lane.width);
}

double target_seats(const apf::LevelReport& level) {
  return std::max<double>(level.limits.lower, level.history.smoothed);
}

void add_limits(const Series& series, const apf::LevelReport& level) {
  series.gauge({"nominal_limit_seats", "Seats that the level's shares entitle it to."},
               level.limits.nominal);
  series.gauge({"request_concurrency_limit", "The former name of nominal_limit_seats."},
               level.limits.nominal);
  series.gauge({"lower_limit_seats", "Seats that the level never lends."}, level.limits.lower);
  series.gauge({"upper_limit_seats", "Seats that the level may reach by borrowing."},
               level.limits.upper);
  series.gauge({"current_limit_seats", "Seats that the level holds or could take at once."},
               level.current_limit);
  series.gauge({"target_seats", "The greater of the lower limit and the smoothed demand."},
               target_seats(level));
  series.gauge(ours("held_back_seats", "Idle seats kept for flows that hold none."),
               level.held_back);
}

void add_history(const Series& series, const apf::History& history) {
  series.histogram({"demand_seats", "Seats held or wanted over the current limit, by nanosecond."},
                   history.demand);
  series.gauge({"demand_seats_average", "Mean demand in the last whole 10-second period."},
               history.average);
  series.gauge({"demand_seats_stdev", "Standard deviation of demand in that period."},
               history.deviation);
  series.gauge({"demand_seats_high_watermark", "Peak demand in that period."}, history.peak);
  series.gauge({"demand_seats_smoothed", "Mean plus deviation of demand; it falls only slowly."},
               history.smoothed);

  const Metric requests{"priority_level_request_utilization",
                        "Running requests over the current limit, or waiting ones over the room "
                        "in the queues, by nanosecond."};
  series.with("phase", "waiting").histogram(requests, history.waiting);
  const Series executing = series.with("phase", "executing");
  executing.histogram(requests, history.executing);
  executing.histogram(
      {"priority_level_seat_utilization", "Seats held over the current limit, by nanosecond."},
      history.seats);
}

void add_virtual_times(const Series& series, const apf::VirtualTimes& times) {
  series.gauge({"current_r", "The level's virtual time, in seat-seconds or tokens."}, times.now);
  series.gauge({"dispatch_r", "Virtual time at the latest dispatch."}, times.at_dispatch);
  series.gauge({"latest_s", "Virtual start of the queue or flow that was served last."},
               times.dispatched_start);
  const auto add_range = [&](const Metric& metric, const apf::VirtualTimes::Range& range) {
    series.with("bound", "min").gauge(metric, range.min);
    series.with("bound", "max").gauge(metric, range.max);
  };
  add_range({"next_s_bounds", "Range of the virtual starts of those that wait."}, times.next_start);
  add_range({"next_discounted_s_bounds", "The same range without running requests' estimates."},
            times.next_start_settled);
  series.with("success", "true")
      .counter({"epoch_advance_total", "Always 0: virtual time cannot overflow here."}, 0);
}

void add_kind(const Series& series, const apf::KindHistory& history) {
  const Metric metric{"read_vs_write_current_requests",
                      "Running requests over all nominal seats, or waiting ones over the room in "
                      "all queues, by nanosecond."};
  series.with("phase", "executing").histogram(metric, history.executing);
  series.with("phase", "waiting").histogram(metric, history.waiting);
}

}  // namespace

void add_apf_metrics(const Series& series, const apf::Report& report) {
  double wanted = 0;
  double targets = 0;
  for (const apf::LevelReport& level : report.levels) {
    const Series of_level = series.with("priority_level", level.spec.name);
    add_limits(of_level, level);
    add_history(of_level, level.history);
    if (level.spec.queuing) add_virtual_times(of_level, level.virtual_times);
    if (level.spec.exempt) continue;
    wanted += static_cast<double>(level.load.demand());
    targets += target_seats(level);
  }
  for (const apf::LaneReport& lane : report.lanes) {
    const Series of_lane =
        series.with("priority_level", lane.level).with("flow_schema", lane.schema);
    add_lane_counts(of_lane, lane);
    add_lane_histograms(of_lane, lane);
  }
  add_kind(series.with("request_kind", "readOnly"), report.read_only);
  add_kind(series.with("request_kind", "mutating"), report.mutating);
  series.gauge({"seat_fair_frac", "The backend's seats over the sum of the levels' targets."},
               report.total_seats / std::max(targets, 1.0));
  series.gauge(ours("backend_saturation",
                    "Seats held or wanted, exempt requests aside, over the backend's seats."),
               wanted / std::max(report.total_seats, 1));
}

}  // namespace fairgate::admin
