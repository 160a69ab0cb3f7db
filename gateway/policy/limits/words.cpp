#include "gateway/policy/limits/words.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "config/duration.hpp"
#include "gateway/policy/concat.hpp"
#include "gateway/policy/errors.hpp"

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;
using Kind = ratelimit::Rule::Kind;

Reason reason_of(const Measure& measure) {
  if (measure.is(Kind::quota)) return Reason::quota;
  if (measure.is(Kind::slots)) return Reason::concurrency_limit;
  return measure.of_tokens ? Reason::token_budget : Reason::rate_limit;
}

Duration rest_of_period(const Charge& charge, const Clocks& now) {
  return ratelimit::start_of(charge.period.end) - charge.measure->moment(now).wall;
}

// How a counter stands once the call has had what it was granted.
struct Standing {
  const Charge* charge = nullptr;
  double used = 0;
  std::int64_t left = 0;

  // Until `level` is in use.
  [[nodiscard]] Duration time_to(double level, const Clocks& at) const {
    const Measure& measure = *charge->measure;
    return measure.is(Kind::bucket) ? measure.rule.time_to_drain(used, level)
                                    : rest_of_period(*charge, at);
  }
};

Standing standing_of(const Charge& charge) {
  const double used = charge.used + charge.granted * charge.weight;
  const std::int64_t left = charge.measure->rule.left(used);
  return {&charge, used,
          charge.weight == 1 ? left : left / static_cast<std::int64_t>(charge.weight)};
}

bool is_shown(const Charge& charge) {
  return !charge.limit.settings.shadow && std::isfinite(charge.used);
}

struct VendorFields {
  std::string_view limit, remaining, reset;
};

// For requests, then for tokens.
constexpr auto openai_fields = std::to_array<VendorFields>({
    {"x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"},
    {"x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"},
});
constexpr auto anthropic_fields = std::to_array<VendorFields>({
    {"anthropic-ratelimit-requests-limit", "anthropic-ratelimit-requests-remaining",
     "anthropic-ratelimit-requests-reset"},
    {"anthropic-ratelimit-tokens-limit", "anthropic-ratelimit-tokens-remaining",
     "anthropic-ratelimit-tokens-reset"},
});

void set_fields_of(const Standing& standing, Dialect dialect, const Clocks& at,
                   const SetField& set) {
  const Measure& measure = *standing.charge->measure;
  const bool anthropic = dialect == Dialect::anthropic;
  const VendorFields& names = (anthropic ? anthropic_fields : openai_fields)[measure.of_tokens];
  const Duration until_whole =
      std::chrono::ceil<std::chrono::milliseconds>(standing.time_to(0, at));
  set(names.limit, fmt::format_int{measure.rule.left(0)}.c_str());
  set(names.remaining, fmt::format_int{standing.left}.c_str());
  set(names.reset, anthropic ? ratelimit::format_time(measure.moment(at).wall + until_whole)
                             : config::format_duration(until_whole));
}

void put_state(fmt::memory_buffer& out, const Standing& standing, const Clocks& at) {
  const Measure& measure = *standing.charge->measure;
  if (measure.is(Kind::slots)) return put(out, measure.policy_name, ";r=", standing.left);
  const double one_more = static_cast<double>(standing.left + 1) * standing.charge->weight;
  const Duration wait = standing.time_to(measure.rule.ceiling(one_more), at);
  put(out, measure.policy_name, ";r=", standing.left,
      ";t=", std::chrono::ceil<std::chrono::seconds>(wait).count());
}

}  // namespace

[[gnu::noinline]] std::optional<Duration> wait_for(const Charge& charge, const Clocks& now) {
  const Measure& measure = *charge.measure;
  if (charge.used == Charge::no_room || measure.is(Kind::slots)) return 1s;
  if (measure.is(Kind::bucket)) return charge.time_to_drain();
  if (charge.amount > measure.rule.size) return std::nullopt;
  return rest_of_period(charge, now);
}

[[gnu::noinline]] Refusal exhausted(const Charge& charge, const Clocks& now) {
  const Measure& measure = *charge.measure;
  const std::optional<Duration> wait = wait_for(charge, now);
  fmt::memory_buffer text;
  put(text, "Too many requests: the RateLimit '", measure.limit);
  if (charge.used == Charge::no_room) {
    put(text, "' is counting as many keys as it can, and yours is a new one. Try again later.");
    return {Reason::unavailable, fmt::to_string(text), wait};
  }
  put(text, "' allows ", measure.allows);
  if (measure.of_tokens) {
    put(text, ". This request reserves ", std::llround(charge.amount),
        " for its input and its longest output, and ", standing_of(charge).left, " are left");
  }
  if (!wait) {
    put(text, ". Send less, or set a lower bound on the output.");
  } else if (measure.is(Kind::quota)) {
    put(text, ". It starts anew at ",
        ratelimit::format_time(ratelimit::start_of(charge.period.end)), ".");
  } else {
    put(text, ". Try again in ", retry_after_seconds(*wait), " s.");
  }
  return {reason_of(measure), fmt::to_string(text), wait};
}

[[gnu::noinline]] Refusal stream_exhausted(const Charge& charge, const Clocks& now) {
  return {Reason::quota,
          fmt::format("The reply was ended: the RateLimit '{}' allows {}, and they are used up. It "
                      "starts anew at {}.",
                      charge.measure->limit, charge.measure->allows,
                      ratelimit::format_time(ratelimit::start_of(charge.period.end))),
          rest_of_period(charge, now)};
}

[[gnu::noinline]] Refusal store_away(const Charge& charge) {
  return {Reason::unavailable,
          fmt::format("The store that counts the RateLimit '{}' does not answer. Try again in 1 s.",
                      charge.measure->limit),
          1s};
}

Refusal denied(const config::RateLimit& limit, const Call& call) {
  return {Reason::denied,
          fmt::format("The RateLimit '{}' denies this request by user '{}'. Ask whoever runs the "
                      "gateway for access.",
                      limit.name, call.request.user)};
}

Refusal input_too_long(const config::RateLimit& limit, std::int64_t input) {
  return {.reason = Reason::token_budget,
          .message = fmt::format("The input is about {} tokens, and the RateLimit '{}' allows {} "
                                 "in one request. Send a shorter one.",
                                 input, limit.name, limit.max_input_tokens.value_or(0)),
          .status_override = 400};
}

Refusal input_past_bucket(const config::RateLimit& limit, std::int64_t input) {
  return {Reason::token_budget,
          fmt::format("The input counts as {} tokens, and the RateLimit '{}' never allows more "
                      "than {} at once. Send a shorter one.",
                      input, limit.name, limit.tokens.value_or(config::Rate{}).burst)};
}

LimitLists::LimitLists(const Bill& bill, const Clocks& at) {
  for (const Charge& charge : bill.charges()) {
    if (!is_shown(charge) || charge.measure->of_tokens) continue;
    if (policies_.empty()) [[likely]] {
      policies_ = charge.measure->policy;
    } else {
      if (joined_.empty()) joined_ = policies_;
      policies_ = joined_.append(", ").append(charge.measure->policy);
      put(states_, ", ");
    }
    put_state(states_, standing_of(charge), at);
  }
}

[[gnu::noinline]] void set_vendor_fields(const Bill& bill, const Clocks& at, const SetField& set) {
  std::array<Standing, 2> scarcest;  // Of requests, and of tokens.
  for (const Charge& charge : bill.charges()) {
    if (!is_shown(charge) || charge.measure->is(Kind::slots)) continue;
    const Standing standing = standing_of(charge);
    Standing& least = scarcest[charge.measure->of_tokens];
    if (least.charge == nullptr || standing.left < least.left) least = standing;
  }
  for (const Standing& standing : scarcest) {
    if (standing.charge != nullptr) set_fields_of(standing, bill.call().dialect, at, set);
  }
}

}  // namespace fairgate::policy
