#include "gateway/policy/limits/words.hpp"

#include <fmt/format.h>

#include <cmath>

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

}  // namespace

[[gnu::noinline]] std::optional<Duration> wait_for(const Charge& charge, const Clocks& now) {
  const Measure& measure = charge.measure;
  if (charge.used == Charge::no_room || measure.is(Kind::slots)) return 1s;
  if (measure.is(Kind::bucket)) return charge.time_to_drain();
  if (charge.amount > measure.rule.size) return std::nullopt;
  return charge.rest_of_period(now);
}

[[gnu::noinline]] Refusal exhausted(const Charge& charge, const Clocks& now) {
  const Measure& measure = charge.measure;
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
        " for its input and its longest output, and ", charge.left(), " are left");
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
                      charge.measure.limit, charge.measure.allows,
                      ratelimit::format_time(ratelimit::start_of(charge.period.end))),
          charge.rest_of_period(now)};
}

[[gnu::noinline]] Refusal store_away(const Charge& charge) {
  return {Reason::unavailable,
          fmt::format("The store that counts the RateLimit '{}' does not answer. Try again in 1 s.",
                      charge.measure.limit),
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

}  // namespace fairgate::policy
