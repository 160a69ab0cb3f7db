// What the caller is told when its own request, or the way to the upstream, fails.
#pragma once

#include <cstddef>

#include "gateway/http/stream.hpp"
#include "gateway/policy/call.hpp"
#include "gateway/policy/refusal.hpp"

namespace fairgate::gateway {

[[nodiscard]] policy::Refusal client_fault(const http::Fault& fault);
[[nodiscard]] policy::Refusal upstream_fault(const http::Fault& fault, const policy::Call& call);
[[nodiscard]] policy::Refusal body_too_large(std::size_t limit);
[[nodiscard]] policy::Refusal buffers_full(bool forwarded);
[[nodiscard]] policy::Refusal too_many_connections();

}  // namespace fairgate::gateway
