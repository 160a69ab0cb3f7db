// How reloading, stopping and the bound on connections stand. Any thread may use it.
#pragma once

#include <atomic>
#include <cstdint>

#include "apf/units.hpp"

namespace fairgate::gateway {

// Lets watches end one by one during a drain, so that their clients do not all come back at once.
class WatchPacer {
 public:
  // Call it once, before any thread is told to drain.
  void begin(Instant now, Duration period, std::int64_t watches);
  [[nodiscard]] bool take_turn(Instant now);

 private:
  Instant begin_;
  Instant end_;
  Duration step_{};
  std::atomic<std::int64_t> taken_ = 0;
};

struct Lifecycle {
  std::atomic<std::uint64_t> reloads = 0;
  std::atomic<std::uint64_t> failed_reloads = 0;
  std::atomic<bool> files_in_force = true;

  std::atomic<std::uint64_t> refused_connections = 0;
  std::atomic<std::uint64_t> shed_connections = 0;
  std::atomic<std::uint64_t> descriptor_shortages = 0;

  std::atomic<Instant> readiness_asked_at{Instant::min()};
  std::atomic<bool> stopping = false;
  WatchPacer watch_pacer;
};

}  // namespace fairgate::gateway
