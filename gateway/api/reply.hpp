// What the API is asked and what it answers, apart from how they travel.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gateway/api/object.hpp"

namespace fairgate::api {

struct Request {
  std::string method;
  Key key;  // With no name, the whole collection.
  std::string query;
  std::string content_type;
  std::string accept;
  std::string body;

  [[nodiscard]] std::string option(std::string_view name) const;  // Empty if absent.
};

struct Reply {
  int status = 200;
  std::string body;
  std::vector<std::string> warnings;  // Values of the Warning field.
  std::string_view content_type = "application/json";
};

// Thrown to refuse a request. It becomes a Kubernetes Status.
struct Failure {
  int code = 400;
  std::string_view reason = "BadRequest";
  std::string message;
  std::string details = "{}";  // JSON.

  [[nodiscard]] Reply reply() const;
};

[[nodiscard]] Failure bad_request(std::string message);
// The message is the object's name, then `predicate`.
[[nodiscard]] Failure failure_of(const Key& key, int code, std::string_view reason,
                                 std::string_view predicate);
[[nodiscard]] Failure not_found(const Key& key);
[[nodiscard]] Failure invalid(const Key& key, const config::Diagnostics& diagnostics);

[[nodiscard]] Reply deleted(const Object& object);

// The key of /apis/GROUP/v1/RESOURCE or of an object below it.
[[nodiscard]] std::optional<Key> key_in(std::string_view path);

}  // namespace fairgate::api
