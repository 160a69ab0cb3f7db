#include "apf/request.hpp"

#include <algorithm>
#include <array>

#include "apf/sha256.hpp"

namespace fairgate::apf {
namespace {

// Keys and flows are written to dumps, logs and stores. Hashing a harmless value costs little.
bool may_carry_credentials(std::string_view name) {
  constexpr auto signs = std::to_array<std::string_view>(
      {"auth", "key", "cookie", "token", "secret", "passw", "credential", "session", "signature",
       "jwt", "assertion", "bearer", "oidc", "sec-websocket-protocol"});
  return std::any_of(signs.begin(), signs.end(), [name](std::string_view sign) {
    return name.find(sign) != std::string_view::npos;
  });
}

// Servers ignore how the scheme is spelt and spaced, so that must not make another key.
std::string_view without_scheme(std::string_view name, std::string_view value) {
  return name.ends_with("authorization") ? value.substr(value.find_last_of(" \t") + 1) : value;
}

void append_header(std::string_view name, const Request& request, std::string& out) {
  const std::string_view value = request.header(name).value_or("");
  if (value.empty() || !may_carry_credentials(name)) {
    out += value;
  } else {
    append_fingerprint(without_scheme(name, value), out);
  }
}

std::string_view first_group(const Request& request, std::string_view prefix) {
  std::string_view first;
  for (const std::string& group : request.groups) {
    if (group.starts_with(prefix) && (first.empty() || group < first)) first = group;
  }
  return first;
}

}  // namespace

void append_value(const Dimension& dimension, const Request& request, std::string& out) {
  switch (dimension.kind) {
    case Dimension::Kind::user:
      out += request.user;
      if (request.anonymous() && !request.address.empty()) out.append("@").append(request.address);
      break;
    case Dimension::Kind::group:
      out += first_group(request, dimension.argument);
      break;
    case Dimension::Kind::namespace_name:
      out += request.namespace_name;
      break;
    case Dimension::Kind::model:
      out += request.model;
      break;
    case Dimension::Kind::address:
      out += request.address;
      break;
    case Dimension::Kind::header:
      append_header(dimension.argument, request, out);
      break;
  }
}

bool matches_pattern(std::string_view pattern, std::string_view text) {
  if (!pattern.ends_with('*')) return text == pattern;
  pattern.remove_suffix(1);
  return text.starts_with(pattern);
}

}  // namespace fairgate::apf
