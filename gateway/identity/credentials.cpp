#include "gateway/identity/credentials.hpp"

#include <algorithm>

#include "config/pem.hpp"
#include "config/text.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::identity {
namespace {

bool is_field_value(std::string_view text) {
  return !text.empty() && trim(text) == text && !config::has_control(text);
}

std::string decode_base64url(std::string text) {
  std::ranges::replace(text, '-', '+');
  std::ranges::replace(text, '_', '/');
  text.append((4 - text.size() % 4) % 4, '=');
  return config::text_of_base64(text).value_or("");
}

}  // namespace

// As k8s.io/apiserver, pkg/authentication/request/websocket/protocol.go.
std::string_view websocket_token(http::Head& request) {
  constexpr std::string_view prefix = "base64url.bearer.authorization.k8s.io.";
  if (request.upgrade != "websocket") return {};
  for (const http::Field& field : request.fields) {
    if (!same_ignoring_case(field.name, "sec-websocket-protocol")) continue;
    for (std::string_view rest = field.value; !rest.empty();) {
      const std::string_view protocol = trim(take_until(rest, ','));
      if (!protocol.starts_with(prefix)) continue;
      const std::string token = decode_base64url(std::string{protocol.substr(prefix.size())});
      return is_field_value(token) && token.find(' ') == std::string::npos ? request.keep(token)
                                                                           : "";
    }
  }
  return {};
}

Fields impersonation_fields(const http::Head& request) {
  Fields fields;
  if (request.find("impersonate-user").value_or("").empty()) return fields;
  for (const http::Field& field : request.fields) {
    if (starts_ignoring_case(field.name, "impersonate-")) {
      fields.emplace_back(field.name, field.value);
    }
  }
  return fields;
}

bool is_expressible(const policy::Identity& identity) {
  return is_field_value(identity.user) && std::ranges::all_of(identity.groups, is_field_value);
}

}  // namespace fairgate::identity
