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
  return {&charge, used,
          charge.measure->rule.left(used) / static_cast<std::int64_t>(charge.weight)};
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

void add_vendor_fields(const Standing& standing, Dialect dialect, const Clocks& at,
                       const AddField& add) {
  const Measure& measure = *standing.charge->measure;
  const bool anthropic = dialect == Dialect::anthropic;
  const VendorFields& names = (anthropic ? anthropic_fields : openai_fields)[measure.of_tokens];
  const Duration until_whole =
      std::chrono::ceil<std::chrono::milliseconds>(standing.time_to(0, at));
  add(names.limit, fmt::format_int{measure.rule.left(0)}.c_str());
  add(names.remaining, fmt::format_int{standing.left}.c_str());
  add(names.reset, anthropic ? ratelimit::format_time(measure.moment(at).wall + until_whole)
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

std::optional<Duration> wait_for(const Charge& charge, const Clocks& now) {
  const Measure& measure = *charge.measure;
  if (charge.used == Charge::no_room || measure.is(Kind::slots)) return 1s;
  if (measure.is(Kind::bucket)) return charge.time_to_drain();
  if (charge.amount > measure.rule.size) return std::nullopt;
  return rest_of_period(charge, now);
}

Refusal exhausted(const Charge& charge, const Clocks& now) {
  const Measure& measure = *charge.measure;
  Refusal refusal{.reason = reason_of(measure), .retry_after = wait_for(charge, now)};
  std::string& text = refusal.message;
  text.reserve(256);
  constexpr std::string_view opening = "Too many requests: the RateLimit '";
  if (charge.used == Charge::no_room) {
    refusal.reason = Reason::unavailable;
    put(text, opening, measure.limit,
        "' is counting as many keys as it can, and yours is a new one. Try again later.");
    return refusal;
  }
  put(text, opening, measure.limit, "' allows ", measure.allows);
  if (measure.of_tokens) {
    put(text, ". This request reserves ", std::llround(charge.amount),
        " for its input and its longest output, and ", standing_of(charge).left, " are left");
  }
  if (!refusal.retry_after) {
    put(text, ". Send less, or set a lower bound on the output.");
  } else if (measure.is(Kind::quota)) {
    put(text, ". It starts anew at ",
        ratelimit::format_time(ratelimit::start_of(charge.period.end)), ".");
  } else {
    put(text, ". Try again in ", retry_after_seconds(*refusal.retry_after), " s.");
  }
  return refusal;
}

Refusal stream_exhausted(const Charge& charge, const Clocks& now) {
  return {Reason::quota,
          fmt::format("The reply was ended: the RateLimit '{}' allows {}, and they are used up. It "
                      "starts anew at {}.",
                      charge.measure->limit, charge.measure->allows,
                      ratelimit::format_time(ratelimit::start_of(charge.period.end))),
          rest_of_period(charge, now)};
}

Refusal store_away(const Charge& charge) {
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

void add_limit_fields(const Bill& bill, const Clocks& at, const AddField& add) {
  fmt::memory_buffer policies;
  fmt::memory_buffer states;
  std::array<Standing, 2> scarcest;  // Of requests, and of tokens.
  for (const Charge& charge : bill.charges()) {
    if (charge.limit.settings.shadow || !std::isfinite(charge.used)) continue;
    const Measure& measure = *charge.measure;
    const Standing standing = standing_of(charge);
    Standing& least = scarcest[measure.of_tokens];
    if (!measure.is(Kind::slots) && (least.charge == nullptr || standing.left < least.left)) {
      least = standing;
    }
    if (measure.of_tokens) continue;
    if (policies.size() > 0) {
      put(policies, ", ");
      put(states, ", ");
    }
    put(policies, measure.policy);
    put_state(states, standing, at);
  }
  if (policies.size() > 0) {
    add("RateLimit-Policy", {policies.data(), policies.size()});
    add("RateLimit", {states.data(), states.size()});
  }

  const Call& call = bill.call();
  const bool metered = call.demand || call.buffering == Buffering::whole;
  if (call.dialect == Dialect::kubernetes || !metered) return;
  for (const Standing& standing : scarcest) {
    if (standing.charge != nullptr) add_vendor_fields(standing, call.dialect, at, add);
  }
}

}  // namespace fairgate::policy
