// What a caller is told about limits: refusals, and the fields that say what is left.
#pragma once

#include <fmt/format.h>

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

// The values of RateLimit-Policy and RateLimit in draft-ietf-httpapi-ratelimit-headers-10, which
// has no unit for tokens. They tell how things stood `at` the decision, and are empty if no limit
// counts.
class LimitLists {
 public:
  LimitLists(const Bill& bill, const Clocks& at);
  LimitLists(const LimitLists&) = delete;

  [[nodiscard]] std::string_view policies() const { return policies_; }
  [[nodiscard]] bool policies_last() const { return joined_.empty(); }  // As long as the Limits.
  [[nodiscard]] std::string_view states() const { return {states_.data(), states_.size()}; }

 private:
  std::string_view policies_;
  std::string joined_;
  fmt::memory_buffer states_;
};

// On an inference API, its maker's fields tell the same, and of tokens too.
[[nodiscard]] inline bool has_vendor_fields(const Call& call) {
  return call.dialect != Dialect::kubernetes && (call.demand || call.buffering == Buffering::whole);
}

// The name is static text, and the value is gone after the call.
using SetField = std::function<void(std::string_view name, std::string_view value)>;
void set_vendor_fields(const Bill& bill, const Clocks& at, const SetField& set);

}  // namespace fairgate::policy
