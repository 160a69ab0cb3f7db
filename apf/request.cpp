#include "apf/request.hpp"

#include <algorithm>
#include <array>

#include "apf/sha256.hpp"

namespace fairgate::apf {
namespace {

// Servers ignore how the scheme is spelt and spaced, so that must not make another key.
std::string_view without_scheme(std::string_view name, std::string_view value) {
  return name.ends_with("authorization") ? value.substr(value.find_last_of(" \t") + 1) : value;
}

std::string_view first_group(const Request& request, std::string_view prefix) {
  std::string_view first;
  for (const std::string& group : request.groups) {
    if (group.starts_with(prefix) && (first.empty() || group < first)) first = group;
  }
  return first;
}

}  // namespace

bool may_carry_credentials(std::string_view name) {
  constexpr auto signs = std::to_array<std::string_view>(
      {"auth", "key", "cookie", "token", "secret", "passw", "credential", "session", "signature",
       "jwt", "assertion", "bearer", "oidc", "sec-websocket-protocol"});
  return std::any_of(signs.begin(), signs.end(), [name](std::string_view sign) {
    return name.find(sign) != std::string_view::npos;
  });
}

std::optional<std::string_view> plain_value(const Dimension& dimension, const Request& request) {
  switch (dimension.kind) {
    case Dimension::Kind::user:
      if (request.anonymous() && !request.address.empty()) return std::nullopt;
      return request.user;
    case Dimension::Kind::group:
      return first_group(request, dimension.argument);
    case Dimension::Kind::namespace_name:
      return request.namespace_name;
    case Dimension::Kind::model:
      return request.model;
    case Dimension::Kind::address:
      return request.address;
    case Dimension::Kind::header:
      break;
  }
  const std::string_view value = request.header(dimension.argument).value_or("");
  if (!value.empty() && dimension.secret) return std::nullopt;
  return value;
}

[[gnu::noinline]] void append_value(const Dimension& dimension, const Request& request,
                                    std::string& out) {
  if (const auto plain = plain_value(dimension, request)) {
    out += *plain;
  } else if (dimension.kind == Dimension::Kind::user) {
    out.append(request.user).append("@").append(request.address);
  } else {
    const std::string_view name = dimension.argument;
    append_fingerprint(without_scheme(name, request.header(name).value_or("")), out);
  }
}

bool matches_pattern(std::string_view pattern, std::string_view text) {
  if (!pattern.ends_with('*')) return text == pattern;
  pattern.remove_suffix(1);
  return text.starts_with(pattern);
}

}  // namespace fairgate::apf
