#include "gateway/policy/cadence.hpp"

#include <algorithm>

namespace fairgate::policy {
namespace {

constexpr Duration longest = std::chrono::microseconds{200};
constexpr Duration window = std::chrono::milliseconds{10};

}  // namespace

Duration Cadence::note(Duration took, Instant now) {
  ++requests_;
  speeds_ += 1 / static_cast<double>(took.count() + 1);
  if (now - began_ < window) return period_;

  const Duration harmonic_mean{static_cast<std::int64_t>(static_cast<double>(requests_) / speeds_)};
  period_ = std::min(longest, harmonic_mean / 10);
  if (period_ * requests_ < 2 * (now - began_)) period_ = {};
  began_ = now;
  requests_ = 0;
  speeds_ = 0;
  return period_;
}

}  // namespace fairgate::policy
