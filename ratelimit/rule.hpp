// What one counter allows. Every counter says how much is used, never how much is left, so what was
// spent stays spent when its rule changes.
//
// Amounts are doubles, as they are in the store's script: whole numbers up to 10^15 are exact.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "apf/units.hpp"
#include "ratelimit/period.hpp"

namespace fairgate::ratelimit {

struct Rule {
  enum class Kind : std::uint8_t {
    bucket,  // Use drains away. It starts empty, which is client-go's full bucket of `size`.
    slots,   // Use is given back when the request ends.
    quota,   // Use counts until the period ends.
  };
  Kind kind = Kind::bucket;
  double size = 0;
  double per_second = 0;  // At which a bucket drains.
  Period period = Period::day;
  bool operator==(const Rule&) const = default;

  [[nodiscard]] double drained(double used, Duration elapsed) const {
    return std::max(0.0, used - per_second * seconds(std::max(elapsed, Duration{})));
  }

  // The most that may be in use for `amount` to be granted, at once or within `patience`. Only a
  // quota can be too small for an amount: the others grant anything when they are empty.
  [[nodiscard]] double ceiling(double amount, Duration patience = {}) const {
    if (kind == Kind::quota) return size - amount;
    return std::max(0.0, size - amount) + per_second * seconds(patience) + rounding;
  }

  // Of a bucket: how long `used` takes to fall to `level`. At most ten years.
  [[nodiscard]] Duration time_to_drain(double used, double level) const {
    constexpr double ten_years = 3.2e17;
    const double nanoseconds = std::clamp((used - level) / per_second * 1e9, 0.0, ten_years);
    return Duration{static_cast<std::int64_t>(std::ceil(nanoseconds))};
  }

  [[nodiscard]] std::int64_t left(double used) const {
    return static_cast<std::int64_t>(std::max(0.0, size - used + rounding));
  }

 private:
  // Lets in whoever has waited exactly as long as they were told to.
  static constexpr double rounding = 1e-9;

  static double seconds(Duration duration) { return static_cast<double>(duration.count()) * 1e-9; }
};

}  // namespace fairgate::ratelimit
