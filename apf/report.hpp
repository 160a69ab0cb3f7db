// What a Scheduler copies out for metrics and debug dumps: plain values, to be formatted after its
// lock is released.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "apf/job.hpp"
#include "apf/objects.hpp"
#include "apf/seats.hpp"

namespace fairgate::apf {

[[nodiscard]] constexpr double to_seconds(Duration duration) {
  return std::chrono::duration<double>{duration}.count();
}

template <const auto& upper_bounds, class Count = std::uint64_t>
struct Histogram {
  static constexpr const auto& bounds = upper_bounds;
  std::array<Count, upper_bounds.size() + 1> counts{};  // Not cumulative; the last is +Inf.
  double sum = 0;

  void observe(double value, Count weight = 1) {
    std::size_t bucket = 0;
    while (bucket < bounds.size() && value > bounds[bucket]) ++bucket;
    counts[bucket] += weight;
    sum += value * static_cast<double>(weight);
  }
};

// The apiserver's buckets.
namespace buckets {
inline constexpr auto seconds =
    std::to_array<double>({0, 0.005, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30});
inline constexpr auto queue_length = std::to_array<double>({0, 10, 25, 50, 100, 250, 500, 1000});
inline constexpr auto watchers = std::to_array<double>({0, 1, 10, 100, 1000, 10000});
inline constexpr auto width = std::to_array<double>({1, 2, 4, 8, 16, 32, 64, 100});
inline constexpr auto demand =
    std::to_array<double>({0.2, 0.4, 0.6, 0.8, 1, 1.2, 1.4, 1.7, 2, 2.8, 4, 6});
inline constexpr auto request_use =
    std::to_array<double>({0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 1});
inline constexpr auto seat_use =
    std::to_array<double>({0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1});
inline constexpr auto backend_use = std::to_array<double>(
    {0, 0.001, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1});
}  // namespace buckets

// The requests that are there now.
struct Load {
  std::int64_t waiting = 0;
  std::int64_t waiting_seats = 0;
  std::int64_t executing = 0;
  std::int64_t seats = 0;  // Held, additional latency included.

  [[nodiscard]] std::int64_t demand() const { return seats + waiting_seats; }
  Load& operator+=(const Load& more) {
    waiting += more.waiting;
    waiting_seats += more.waiting_seats;
    executing += more.executing;
    seats += more.seats;
    return *this;
  }
  bool operator==(const Load&) const = default;
};

// The requests that there have been.
struct Totals {
  std::uint64_t dispatched = 0;
  std::uint64_t queue_full = 0;
  std::uint64_t concurrency_limit = 0;
  std::uint64_t timed_out = 0;
  std::uint64_t left = 0;
};

// One schema's requests in one level.
struct LaneReport {
  std::string schema;
  std::string level;
  Load load;
  Totals totals;
  std::uint64_t no_accommodation = 0;  // Times that its request was next, but too wide to start.
  Histogram<buckets::width> width;
  Histogram<buckets::queue_length> queue_length;
  Histogram<buckets::seconds> wait;
  Histogram<buckets::seconds> execution;
  Histogram<buckets::seconds> futile_wait;  // Of the requests that never started.
  Histogram<buckets::seconds> watch_execution;
  Histogram<buckets::watchers> watchers;
};

// A level's load over time. The histograms are of ratios, and count nanoseconds.
struct History {
  Histogram<buckets::demand> demand;          // Over the current limit.
  Histogram<buckets::seat_use> seats;         // Over the current limit.
  Histogram<buckets::request_use> executing;  // Over the current limit.
  Histogram<buckets::request_use> waiting;    // Over the room in the queues.
  // Demand in seats, over the last whole period of ten seconds.
  double average = 0;
  double deviation = 0;
  double peak = 0;
  double smoothed = 0;  // Follows average plus deviation: up at once, down slowly.
};

// Virtual time: seat-seconds of service on a Kubernetes backend, tokens on an inference backend.
struct VirtualTimes {
  struct Range {
    double min = 0;
    double max = 0;
  };
  double now = 0;
  double at_dispatch = 0;
  double dispatched_start = 0;  // Of the queue or flow that was served last.
  Range next_start;             // Of those with waiters.
  Range next_start_settled;     // The same, without the estimates for what they have running.
};

struct LevelReport {
  PriorityLevel spec;
  bool quiescing = false;
  SeatLimits limits;
  std::int64_t current_limit = 0;  // The seats that it holds or could take now.
  std::int64_t held_back = 0;      // Idle seats, kept for flows that hold none.
  std::int64_t active_queues = 0;  // Those with waiters.
  Load load;
  Totals totals;
  History history;
  VirtualTimes virtual_times;
};

// The backend's read-only or mutating requests over time, counted in nanoseconds.
struct KindHistory {
  Histogram<buckets::backend_use> executing;  // Over the sum of nominal seats.
  Histogram<buckets::backend_use> waiting;    // Over the room in all queues.
};

struct Report {
  std::int32_t total_seats = 0;
  std::vector<LevelReport> levels;  // By name.
  std::vector<LaneReport> lanes;    // Those that have had a request.
  KindHistory read_only;
  KindHistory mutating;
};

struct QueueRow {
  std::int32_t index = 0;
  Load load;
  std::int64_t waiting_initial_seats = 0;
  double waiting_work = 0;
  double next_start = 0;  // In virtual time; zero on an inference backend, where flows have one.
};

// Callers' text is cut to `longest_text` bytes.
struct RequestRow {
  static constexpr std::size_t longest_text = 256;
  std::string schema;
  std::string distinguisher;
  std::int32_t queue = -1;     // Negative in a level without queues.
  std::int64_t position = -1;  // In its queue; negative once it has started.
  Instant arrived;
  Instant started;
  Cost cost;
  std::string user;
  std::string verb;
  std::string path;
  std::string namespace_name;
  std::string name;
  std::string api_group;
  std::string api_version;
  std::string resource;
  std::string subresource;
};

struct LevelContents {
  std::string name;
  std::int32_t queue_count = 0;  // Queues beyond it are left from an earlier configuration.
  std::vector<QueueRow> queues;  // Those in use now or lately, by index.
  std::vector<RequestRow> requests;
  std::int64_t requests_left_out = 0;
};

}  // namespace fairgate::apf
