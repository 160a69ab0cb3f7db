// The levels of test/data/apf/defaults.yaml, for tests that have no YAML reader.
#pragma once

#include <vector>

#include "apf/objects.hpp"

namespace fairgate::apf::test {

inline std::vector<PriorityLevel> default_levels() {
  const auto level = [](const char* name, int shares, int lendable, int queues, int hand) {
    return PriorityLevel{.name = name,
                         .shares = shares,
                         .lendable_percent = lendable,
                         .queuing = Queuing{queues, hand, 50}};
  };
  return {
      {.name = "catch-all", .shares = 5},      {.name = "exempt", .exempt = true, .shares = 0},
      level("global-default", 20, 50, 128, 6), level("leader-election", 10, 0, 16, 4),
      level("node-high", 40, 25, 64, 6),       level("system", 30, 33, 64, 6),
      level("workload-high", 40, 50, 128, 6),  level("workload-low", 100, 90, 128, 6),
  };
}

}  // namespace fairgate::apf::test
