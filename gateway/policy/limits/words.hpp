// What a caller is told when a limit refuses.
#pragma once

#include <optional>

#include "gateway/policy/limits/bill.hpp"

namespace fairgate::policy {

// Until a charge that does not fit would. Nothing if it never will.
[[nodiscard]] std::optional<Duration> wait_for(const Charge& charge, const Clocks& now);

[[nodiscard]] Refusal exhausted(const Charge& charge, const Clocks& now);
[[nodiscard]] Refusal stream_exhausted(const Charge& charge, const Clocks& now);
[[nodiscard]] Refusal store_away(const Charge& charge);
[[nodiscard]] Refusal denied(const config::RateLimit& limit, const Call& call);
[[nodiscard]] Refusal input_too_long(const config::RateLimit& limit, std::int64_t input);
[[nodiscard]] Refusal input_past_bucket(const config::RateLimit& limit, std::int64_t input);

}  // namespace fairgate::policy
