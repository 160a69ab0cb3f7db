// How one request ended, for the access log and the counters.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "apf/units.hpp"
#include "gateway/policy/kubernetes/replies.hpp"
#include "gateway/policy/refusal.hpp"
#include "gateway/policy/tokens.hpp"

namespace fairgate::record {

struct Outcome {
  int status = 0;                         // 0 if no reply was begun.
  std::optional<policy::Reason> refusal;  // If the reply is the gateway's own.
  std::optional<policy::Refuser> upstream_refuser;
  std::string_view limit;  // The RateLimit that refused.
  std::string_view cut;    // Why the reply is missing or incomplete. Static text.
  std::uint64_t reply_bytes = 0;
  policy::Tokens tokens;
  std::int32_t seats = 0;
  Duration waited{};
  Duration duration{};
};

}  // namespace fairgate::record
