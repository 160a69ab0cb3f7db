// What is known about one request when it is classified and limited, and the ways to tell
// requests apart. A Request only views text that its maker owns.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace fairgate::apf {

inline constexpr std::string_view anonymous_user = "system:anonymous";

// A request's header fields, whatever carries them.
class Headers {
 public:
  // The first value of the field, whose name is given in lower case.
  [[nodiscard]] virtual std::optional<std::string_view> find(std::string_view name) const = 0;

 protected:
  ~Headers() = default;
};

struct Request {
  std::string_view user;
  std::span<const std::string> groups;
  std::string_view address;  // The client's IP address.
  // Splits an anonymous caller's address into a few flows by the unchecked key that it sent.
  std::string_view key_bucket;

  std::string_view method;
  std::string_view path;  // Percent-decoded once.
  std::string_view verb;

  bool is_resource = false;
  std::string_view api_group;
  std::string_view api_version;
  std::string_view resource;
  std::string_view subresource;
  std::string_view namespace_name;
  std::string_view name;

  std::string_view model;
  const Headers* headers = nullptr;

  [[nodiscard]] bool anonymous() const { return user == anonymous_user; }
  [[nodiscard]] bool read_only() const {
    return verb == "get" || verb == "list" || verb == "watch";
  }
  [[nodiscard]] std::optional<std::string_view> header(std::string_view field) const {
    return headers != nullptr ? headers->find(field) : std::nullopt;
  }
};

// Keys and flows are written to dumps, logs and stores. Hashing a harmless value costs little.
[[nodiscard]] bool may_carry_credentials(std::string_view name);

// One way to tell requests apart: a flow distinguisher, or an entry of a RateLimit's `per`.
struct Dimension {
  enum class Kind { user, group, namespace_name, model, address, header };
  Kind kind = Kind::user;
  std::string argument;  // The group's prefix, or the header's name in lower case.
  bool secret = kind == Kind::header && may_carry_credentials(argument);
  bool operator==(const Dimension&) const = default;
};

// Appends the request's value in that dimension. An anonymous user is `system:anonymous@ADDRESS`;
// a group is the first in sorted order with the prefix; whatever is missing is empty. A header
// whose name suggests a credential gives its fingerprint.
void append_value(const Dimension& dimension, const Request& request, std::string& out);

// The same value, if the request holds it just as it is.
[[nodiscard]] std::optional<std::string_view> plain_value(const Dimension& dimension,
                                                          const Request& request);

struct HeaderMatch {
  std::string name;  // In lower case.
  std::string value;
  [[nodiscard]] bool matches(const Request& request) const { return request.header(name) == value; }
  bool operator==(const HeaderMatch&) const = default;
};

// Whether `text` equals `pattern`, in which a final `*` stands for any suffix.
[[nodiscard]] bool matches_pattern(std::string_view pattern, std::string_view text);

}  // namespace fairgate::apf
