// The calendar periods of quotas, in UTC. A week starts on Monday.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "apf/units.hpp"

namespace fairgate::ratelimit {

using WallTime = std::chrono::sys_time<Duration>;
using Hour = std::int32_t;  // Since 1970.

// Buckets follow `steady`, so that a step of the clock neither refills nor locks them.
struct Moment {
  Instant steady;
  WallTime wall;
};

enum class Period : std::uint8_t { hour, day, week, month };

struct Span {
  Hour first = 0;
  Hour end = 0;
  bool operator==(const Span&) const = default;
};

[[nodiscard]] constexpr WallTime start_of(Hour hour) { return WallTime{std::chrono::hours{hour}}; }
[[nodiscard]] Span span_of(Period period, WallTime time);

// Reads 2027-01, 2027-W01, 2027-01-04 or 2027-01-04T05.
[[nodiscard]] std::optional<Span> parse_span(std::string_view text);

// As 2027-01-04T05:00:00Z, rounded up to a second.
[[nodiscard]] std::string format_time(WallTime time);

}  // namespace fairgate::ratelimit
