#include "apf/history.hpp"

#include <algorithm>
#include <cmath>

namespace fairgate::apf {
namespace {

// Both are the apiserver's, which adjusts its limits once a period.
constexpr Duration period_length = std::chrono::seconds{10};
constexpr double smoothing = 0.977;
// After so long at one demand, nothing of earlier periods is left in the smoothed one.
constexpr Duration memory = 4000 * period_length;

template <class Histogram, class Whole>
void observe_ratio(Histogram& histogram, std::int64_t part, Whole whole, Duration elapsed) {
  histogram.observe(static_cast<double>(part) / std::max(static_cast<double>(whole), 1.0),
                    static_cast<std::uint64_t>(elapsed.count()));
}

}  // namespace

void record(KindHistory& history, const Load& load, const Capacity& capacity, Duration elapsed) {
  observe_ratio(history.executing, load.executing, capacity.seats, elapsed);
  observe_ratio(history.waiting, load.waiting, capacity.waiting_room, elapsed);
}

void LevelHistory::record(const Load& load, const Capacity& capacity, Duration elapsed) {
  observe_ratio(history_.demand, load.demand(), capacity.seats, elapsed);
  observe_ratio(history_.seats, load.seats, capacity.seats, elapsed);
  observe_ratio(history_.executing, load.executing, capacity.seats, elapsed);
  observe_ratio(history_.waiting, load.waiting, capacity.waiting_room, elapsed);

  const auto demand = static_cast<double>(load.demand());
  if (elapsed > memory) elapsed = memory + elapsed % period_length;
  while (elapsed > Duration::zero()) {
    const Duration part = std::min(elapsed, period_length - period_.length);
    elapsed -= part;
    period_.length += part;
    period_.sum += demand * to_seconds(part);
    period_.sum_of_squares += demand * demand * to_seconds(part);
    note_demand(load.demand());
    if (period_.length == period_length) close_period();
  }
}

void LevelHistory::close_period() {
  const double average = period_.sum / to_seconds(period_length);
  const double variance = period_.sum_of_squares / to_seconds(period_length) - average * average;
  history_.average = average;
  history_.deviation = std::sqrt(std::max(variance, 0.0));
  history_.peak = static_cast<double>(period_.peak);
  const double envelope = average + history_.deviation;
  history_.smoothed = std::max(envelope, std::lerp(envelope, history_.smoothed, smoothing));
  period_ = {};
}

}  // namespace fairgate::apf
