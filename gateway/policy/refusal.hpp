// An error of the gateway's own. One Reason feeds the reply, the access log and the metric.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "apf/units.hpp"

namespace fairgate::policy {

// In the order of `reasons` below.
enum class Reason : std::uint8_t {
  queue_full,
  concurrency_limit,
  time_out,
  rate_limit,
  token_budget,
  quota,
  unavailable,
  preempted,
  bad_request,
  unauthorized,
  denied,
  no_route,
  request_timeout,
  body_too_large,
  head_too_large,
  unsupported,
  bad_gateway,
  no_upstream,
  upstream_timeout,
};

struct ReasonInfo {
  std::string_view word;  // The value of X-Fairgate-Rejected.
  int status;
};

inline constexpr auto reasons = std::to_array<ReasonInfo>({
    {"queue-full", 429},       {"concurrency-limit", 429},
    {"time-out", 429},         {"rate-limit", 429},
    {"token-budget", 429},     {"quota", 429},
    {"unavailable", 429},      {"preempted", 429},
    {"bad-request", 400},      {"unauthorized", 401},
    {"denied", 403},           {"no-route", 404},
    {"request-timeout", 408},  {"body-too-large", 413},
    {"head-too-large", 431},   {"unsupported", 501},
    {"bad-gateway", 502},      {"no-upstream", 503},
    {"upstream-timeout", 504},
});

struct Refusal {
  Reason reason = Reason::bad_request;
  std::string message;  // What happened, and what to do about it.
  // Only where repeating the request is safe: client-go repeats any method on seeing it.
  std::optional<Duration> retry_after;
  std::string_view limit;   // The RateLimit that refused, if one did. Views the configuration.
  int status_override = 0;  // In place of the reason's usual status.

  [[nodiscard]] std::string_view word() const { return info().word; }
  [[nodiscard]] int status() const {
    return status_override != 0 ? status_override : info().status;
  }

 private:
  [[nodiscard]] const ReasonInfo& info() const { return reasons[static_cast<std::size_t>(reason)]; }
};

// Nothing, if the request may go on.
using Verdict = std::optional<Refusal>;

}  // namespace fairgate::policy
