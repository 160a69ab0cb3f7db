// The gateway's own errors, in the shape that the clients of each API understand.
#pragma once

#include <cstdint>
#include <string>

#include "gateway/policy/call.hpp"
#include "gateway/policy/refusal.hpp"

namespace fairgate::policy {

// One line of JSON, and `ending` after it.
[[nodiscard]] std::string error_body(Dialect dialect, const Refusal& refusal,
                                     std::string_view ending = "\n");

// Rounded up, and never 0.
[[nodiscard]] std::int64_t retry_after_seconds(Duration wait);

// Whether waiting a minute cannot help. The SDKs must then be told not to try again: after a long
// Retry-After some retry at once, and one sleeps for all of it.
[[nodiscard]] bool retry_is_futile(const Refusal& refusal);

}  // namespace fairgate::policy
