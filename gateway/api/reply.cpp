#include "gateway/api/reply.hpp"

#include <fmt/format.h>

#include "gateway/policy/text.hpp"
#include "gateway/policy/url.hpp"

namespace fairgate::api {
namespace {

constexpr std::size_t max_causes = 100;

std::string details_of(const Key& key, std::string_view kind, std::string_view more = "") {
  return fmt::format(R"({{"name":{},"group":"{}","kind":"{}"{}}})", json_string(key.name), group,
                     kind, more);
}

std::string_view cause_of(std::string_view problem) {
  if (problem.starts_with("is required") || problem.starts_with("needs at least")) {
    return "FieldValueRequired";
  }
  if (problem.starts_with("is not allowed")) return "FieldValueForbidden";
  return problem.ends_with("is not supported") ? "FieldValueNotSupported" : "FieldValueInvalid";
}

}  // namespace

std::string Request::option(std::string_view name) const {
  return policy::query_value(query, name).value_or("");
}

Reply Failure::reply() const {
  return {code,
          fmt::format(R"({{"kind":"Status","apiVersion":"v1","metadata":{{}},)"
                      R"("status":"Failure","message":{},"reason":"{}","details":{},"code":{}}})",
                      json_string(message), reason, details, code)};
}

Failure bad_request(std::string message) { return {.message = std::move(message)}; }

Failure failure_of(const Key& key, int code, std::string_view reason, std::string_view predicate) {
  return {code, reason,
          fmt::format("{}.{} {} {}", key.kind.resource, group, config::quote(key.name), predicate),
          details_of(key, key.kind.resource)};
}

Failure not_found(const Key& key) { return failure_of(key, 404, "NotFound", "not found"); }

Failure invalid(const Key& key, const config::Diagnostics& diagnostics) {
  std::vector<std::string> lines;
  std::vector<std::string> causes;
  for (const config::Diagnostic& found : diagnostics) {
    if (found.severity != config::Severity::error || causes.size() == max_causes) continue;
    const std::string message = found.problem + (found.fix.empty() ? "" : "; " + found.fix);
    lines.push_back(found.field + ": " + message);
    causes.push_back(fmt::format(R"({{"reason":"{}","message":{},"field":{}}})",
                                 cause_of(found.problem), json_string(message),
                                 json_string(found.field)));
  }
  return {422, "Invalid",
          fmt::format("{}.{} {} is invalid: [{}]", key.kind.name, group, config::quote(key.name),
                      fmt::join(lines, ", ")),
          details_of(key, key.kind.name, fmt::format(R"(,"causes":[{}])", fmt::join(causes, ",")))};
}

Reply deleted(const Object& object) {
  return {
      .body = fmt::format(
          R"({{"kind":"Status","apiVersion":"v1","metadata":{{}},"status":"Success","details":{}}})",
          details_of(object.key, object.key.kind.resource,
                     R"(,"uid":)" + json_string(object.uid)))};
}

std::optional<Key> key_in(std::string_view path) {
  const std::string prefix = fmt::format("/apis/{}/", group_version);
  if (!path.starts_with(prefix)) return std::nullopt;
  path.remove_prefix(prefix.size());
  const std::string_view resource = take_until(path, '/');
  const auto name = policy::percent_decode(take_until(path, '/'));
  for (const Kind& kind : kinds) {
    if (kind.resource == resource && name && path.empty()) return Key{kind, *name};
  }
  return std::nullopt;
}

}  // namespace fairgate::api
