// The fields by which a request tells an apiserver who it is from.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gateway/http/head.hpp"
#include "gateway/policy/identity.hpp"

namespace fairgate::identity {

using Fields = std::vector<std::pair<std::string, std::string>>;

// The token that a WebSocket client offers as a subprotocol, kept by the head; else empty.
[[nodiscard]] std::string_view websocket_token(http::Head& request);

// The Impersonate-* fields in their order; none unless they name a user.
[[nodiscard]] Fields impersonation_fields(const http::Head& request);

// Whether header fields can carry these names exactly.
[[nodiscard]] bool is_expressible(const policy::Identity& identity);

// Calls `add(name, value)` for each front-proxy field that states the identity.
void state_identity(const policy::Identity& identity, auto&& add) {
  add("X-Remote-User", identity.user);
  for (const std::string& group : identity.groups) add("X-Remote-Group", group);
}

}  // namespace fairgate::identity
