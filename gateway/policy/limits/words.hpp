// What a caller is told about limits: refusals, and the fields that say what is left.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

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

struct LimitField {
  enum class Kind : std::uint8_t {
    fixed_list,  // Its value lasts as long as the Limits. Any other is gone after the call.
    list,
    single,  // It replaces an upstream's field of that name, where a list joins it.
  };
  std::string_view name;  // Static text.
  std::string_view value;
  Kind kind = Kind::single;
};
using AddField = std::function<void(const LimitField&)>;

// RateLimit and RateLimit-Policy of draft-ietf-httpapi-ratelimit-headers-10, which has no unit for
// tokens, and on an inference API the fields of its maker. They tell how things stood `at` the
// decision.
void add_limit_fields(const Bill& bill, const Clocks& at, const AddField& add);

}  // namespace fairgate::policy
