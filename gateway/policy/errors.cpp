#include "gateway/policy/errors.hpp"

#include <algorithm>

#include "gateway/policy/concat.hpp"
#include "gateway/policy/json_text.hpp"

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;

// What each API calls an error of one status.
struct Names {
  int status;
  std::string_view kubernetes;
  std::string_view openai;
  std::string_view anthropic;
};

constexpr auto names = std::to_array<Names>({
    {429, "TooManyRequests", "rate_limit_error", "rate_limit_error"},
    {400, "BadRequest", "invalid_request_error", "invalid_request_error"},
    {401, "Unauthorized", "authentication_error", "authentication_error"},
    {403, "Forbidden", "permission_error", "permission_error"},
    {404, "NotFound", "not_found_error", "not_found_error"},
    {405, "MethodNotAllowed", "invalid_request_error", "invalid_request_error"},
    {408, "Timeout", "invalid_request_error", "invalid_request_error"},
    {413, "RequestEntityTooLarge", "invalid_request_error", "request_too_large"},
    {415, "UnsupportedMediaType", "invalid_request_error", "invalid_request_error"},
    {431, "RequestEntityTooLarge", "invalid_request_error", "request_too_large"},
    {503, "ServiceUnavailable", "server_error", "overloaded_error"},
    {504, "Timeout", "server_error", "timeout_error"},
    {500, "InternalError", "server_error", "api_error"},  // And every other.
});

const Names& names_of(int status) {
  return *std::ranges::find(names.begin(), names.end() - 1, status, &Names::status);
}

}  // namespace

std::string error_body(Dialect dialect, const Refusal& refusal, std::string_view ending) {
  const Names& name = names_of(refusal.status());
  fmt::memory_buffer body;
  std::string storage;
  const std::string_view message = json_escaped(refusal.message, storage);

  switch (dialect) {
    case Dialect::kubernetes:
      put(body,
          R"({"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","message":")",
          message, R"(","reason":")", name.kubernetes, R"(","code":)", refusal.status());
      if (const auto& wait = refusal.retry_after) {
        put(body, R"(,"details":{"retryAfterSeconds":)", retry_after_seconds(*wait), "}");
      }
      put(body, "}");
      break;
    case Dialect::openai:
      put(body, R"({"error":{"message":")", message, R"(","type":")", name.openai,
          R"(","param":null,"code":")", refusal.word(), R"("}})");
      break;
    case Dialect::anthropic:
      put(body, R"({"type":"error","error":{"type":")", name.anthropic, R"(","message":")", message,
          R"("}})");
      break;
    case Dialect::tgi:
      put(body, R"({"error":")", message, R"(","error_type":")", refusal.word(), R"("})");
      break;
    case Dialect::ollama:
      put(body, R"({"error":")", message, R"("})");
      break;
  }
  put(body, ending);
  return fmt::to_string(body);
}

std::int64_t retry_after_seconds(Duration wait) {
  return std::max<std::int64_t>(1, std::chrono::ceil<std::chrono::seconds>(wait).count());
}

bool retry_is_futile(const Refusal& refusal) {
  return refusal.status() == 429 && (!refusal.retry_after || *refusal.retry_after > 1min);
}

}  // namespace fairgate::policy
