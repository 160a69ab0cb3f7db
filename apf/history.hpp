// Records load over time for the time-weighted metrics.
//
// Load is sampled once a millisecond. No timer is needed: it is constant between events, so the
// first event after any number of ticks records them all, before it changes anything.
#pragma once

#include <cstdint>

#include "apf/report.hpp"
#include "apf/units.hpp"

namespace fairgate::apf {

class Ticks {
 public:
  explicit Ticks(Instant now) : recorded_{now} {}
  [[nodiscard]] bool due(Instant now) const { return now - recorded_ >= tick; }
  // The whole ticks since the last call.
  Duration take(Instant now) {
    const Duration elapsed = (now - recorded_) / tick * tick;
    recorded_ += elapsed;
    return elapsed;
  }

 private:
  static constexpr Duration tick = std::chrono::milliseconds{1};
  Instant recorded_;
};

// What a load is measured against.
struct Capacity {
  std::int64_t seats = 0;
  double waiting_room = 0;
};

void record(KindHistory& history, const Load& load, const Capacity& capacity, Duration elapsed);

class LevelHistory {
 public:
  void record(const Load& load, const Capacity& capacity, Duration elapsed);
  // Catches the peaks between ticks.
  void note_demand(std::int64_t seats) { period_.peak = std::max(period_.peak, seats); }
  [[nodiscard]] const History& values() const { return history_; }

 private:
  struct Period {
    Duration length{};
    double sum = 0;
    double sum_of_squares = 0;
    std::int64_t peak = 0;
  };
  void close_period();

  History history_;
  Period period_;
};

}  // namespace fairgate::apf
