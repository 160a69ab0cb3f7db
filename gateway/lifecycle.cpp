#include "gateway/lifecycle.hpp"

#include <algorithm>

namespace fairgate::gateway {

// The last quarter is left for the last watch to find the end of an event. A few watches need no
// more than a second each.
void WatchPacer::begin(Instant now, Duration period, std::int64_t watches) {
  begin_ = now;
  end_ = now + period * 3 / 4;
  step_ = std::min<Duration>((end_ - now) / std::max(watches, 1L), std::chrono::seconds{1});
}

bool WatchPacer::take_turn(Instant now) {
  std::int64_t taken = taken_.load();
  while (now >= std::min(begin_ + taken * step_, end_)) {
    if (taken_.compare_exchange_weak(taken, taken + 1)) return true;
  }
  return false;
}

}  // namespace fairgate::gateway
