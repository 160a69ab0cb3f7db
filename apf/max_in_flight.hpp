// What stands in for APF when that is switched off: a count of read-only requests, a count of all
// others, and no queue. The owner locks it, and keeps long-running requests away from it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "apf/request.hpp"

namespace fairgate::apf {

class MaxInFlight {
 public:
  enum class Entry {
    read_only,
    mutating,
    uncounted,  // Over the limit, but let through as a member of `system:masters`.
    refused,
  };

  // Zero means no limit.
  void set_limits(std::int32_t read_only, std::int32_t mutating) {
    read_only_.limit = read_only;
    mutating_.limit = mutating;
  }

  [[nodiscard]] Entry enter(const Request& request) {
    const bool read_only = request.read_only();
    Count& count = read_only ? read_only_ : mutating_;
    if (count.limit == 0 || count.open < count.limit) {
      ++count.open;
      return read_only ? Entry::read_only : Entry::mutating;
    }
    const auto groups = request.groups;
    const bool master = std::find(groups.begin(), groups.end(), "system:masters") != groups.end();
    return master ? Entry::uncounted : Entry::refused;
  }

  // Call once, with what `enter` returned.
  void leave(Entry entry) {
    if (entry == Entry::read_only) --read_only_.open;
    if (entry == Entry::mutating) --mutating_.open;
  }

 private:
  struct Count {
    std::int32_t limit = 0;
    std::int32_t open = 0;
  };
  Count read_only_;
  Count mutating_;
};

}  // namespace fairgate::apf
