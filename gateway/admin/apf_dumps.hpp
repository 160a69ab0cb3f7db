// The tables under /debug/api_priority_and_fairness/ for one backend, laid out as kube-apiserver
// does. In a cell, a comma, a backslash and every byte outside printable ASCII is written as \xHH.
#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <string>

#include "apf/report.hpp"
#include "apf/units.hpp"

namespace fairgate::admin {

// Pass this to `Scheduler::contents`. A dump that leaves rows out ends with a `#` line saying so.
inline constexpr std::size_t max_dump_rows = 10000;

// One moment on both clocks.
struct ClockPair {
  Instant steady;
  std::chrono::system_clock::time_point wall;
};

[[nodiscard]] std::string dump_priority_levels(const apf::Report& report);
// Has idle queues too, for as many levels as fit.
[[nodiscard]] std::string dump_queues(std::span<const apf::LevelContents> levels);
[[nodiscard]] std::string dump_requests(std::span<const apf::LevelContents> levels, bool details,
                                        const ClockPair& now);

}  // namespace fairgate::admin
