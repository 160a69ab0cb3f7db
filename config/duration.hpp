// Durations in Go's syntax, such as 1h30m or 1.5s.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "apf/units.hpp"

namespace fairgate::config {

// Accepts exactly what Go's time.ParseDuration does, negative values included. Does not allocate.
[[nodiscard]] std::optional<Duration> parse_duration(std::string_view text) noexcept;

// The same, with the unit `d` for 24 hours.
[[nodiscard]] std::optional<Duration> parse_duration_with_days(std::string_view text) noexcept;

// The shortest usual spelling, such as 1m30s or 250ms.
[[nodiscard]] std::string format_duration(Duration duration);

}  // namespace fairgate::config
