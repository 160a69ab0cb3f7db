#include "gateway/faults.hpp"

#include <fmt/core.h>

namespace fairgate::gateway {

using namespace std::chrono_literals;
using Kind = http::Fault::Kind;
using policy::Reason;
using policy::Refusal;

Refusal client_fault(const http::Fault& fault) {
  switch (fault.kind) {
    case Kind::head_too_large:
      return {Reason::head_too_large,
              fmt::format("The request has {}. Send at most {} fields in {} KiB.", fault.detail,
                          http::max_fields, http::max_request_head_bytes / 1024)};
    case Kind::unsupported:
      return {Reason::unsupported, fmt::format("The gateway does not support {}.", fault.detail)};
    case Kind::timed_out:
      return {Reason::request_timeout,
              "The request did not arrive in time. Send it without pause."};
    default:
      return {Reason::bad_request, fmt::format("The request is not valid HTTP: {}.", fault.detail)};
  }
}

Refusal upstream_fault(const http::Fault& fault, const policy::Call& call) {
  const auto say = [&](std::string_view what, std::string_view advice) {
    return fmt::format("The upstream server {}: {}. {}", what, fault.detail, advice);
  };
  // Any other error makes an informer list everything again.
  if (call.hold == policy::Hold::until_established || fault.kind == Kind::unprocessed) {
    return {Reason::unavailable, say("did not take the request", "Try again in 1 s."), 1s};
  }
  if (fault.kind == Kind::unreachable) {
    return {Reason::no_upstream, say("cannot be reached", "Try again in 1 s."), 1s};
  }
  constexpr std::string_view doubt = "It may have acted on the request.";
  if (fault.kind == Kind::timed_out) return {Reason::upstream_timeout, say("is late", doubt)};
  return {Reason::bad_gateway, say("gave no valid reply", doubt)};
}

Refusal body_too_large(std::size_t limit) {
  return {Reason::body_too_large,
          fmt::format("The request's body is too large. Send at most {} bytes.", limit)};
}

Refusal too_many_connections() {
  return {Reason::unavailable,
          "The gateway has no room for another connection. Reuse one that is open, or try again "
          "in 1 s.",
          1s};
}

Refusal buffers_full(bool forwarded) {
  const std::string cause =
      "The gateway's buffers are full, and you hold most of them. Keep fewer large requests open "
      "at once";
  if (forwarded) return {Reason::unavailable, cause + ". The server may have acted on this one."};
  return {Reason::unavailable, cause + ", and try again in 1 s.", 1s};
}

}  // namespace fairgate::gateway
