// The units of time that every deciding function takes as arguments instead of reading a clock.
#pragma once

#include <chrono>

namespace fairgate {

using Instant = std::chrono::steady_clock::time_point;
using Duration = std::chrono::nanoseconds;

}  // namespace fairgate
