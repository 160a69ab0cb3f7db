// A FlowSchema or a priority level as the flowcontrol.apiserver.k8s.io/v1 API shows it.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "config/flow_control.hpp"

namespace fairgate::api {

inline constexpr std::string_view group = "flowcontrol.apiserver.k8s.io";
inline constexpr std::string_view group_version = "flowcontrol.apiserver.k8s.io/v1";

struct Kind {
  std::string_view name;
  std::string_view singular;
  std::string_view resource;
  auto operator<=>(const Kind&) const = default;
};

inline constexpr Kind schema_kind{"FlowSchema", "flowschema", "flowschemas"};
inline constexpr Kind level_kind{"PriorityLevelConfiguration", "prioritylevelconfiguration",
                                 "prioritylevelconfigurations"};
inline constexpr std::array kinds{schema_kind, level_kind};

struct Key {
  Kind kind;
  std::string name;
  auto operator<=>(const Key&) const = default;
};

using Time = std::chrono::sys_seconds;
using Revision = std::uint64_t;  // A resourceVersion.
using Strings = std::map<std::string, std::string>;

struct Object {
  struct Dangling {
    bool status = false;
    Time since;
  };

  Key key;
  std::string uid;
  std::string generate_name;
  Strings labels;
  Strings annotations;
  std::string spec;         // Defaulted JSON, with sorted keys, so equal specs have equal text.
  config::ApfObject value;  // What the above means.
  std::string owner;        // Such as "file a.yaml". Empty if the object is the API's own.

  std::int64_t generation = 1;
  Revision revision = 0;  // 0: none yet.
  Time created;
  std::optional<Dangling> dangling;  // Of a schema in a Table.

  [[nodiscard]] const apf::FlowSchema* schema() const {
    return std::get_if<apf::FlowSchema>(&value);
  }
  void set_uid(const std::string& text);
  // Whether all that a writer can state is the same.
  [[nodiscard]] bool says_the_same(const Object& other) const;
  [[nodiscard]] std::size_t bytes() const;
};

using ObjectPtr = std::shared_ptr<const Object>;

[[nodiscard]] Key key_of(const config::ApfObject& value);

[[nodiscard]] Object describe(const config::ApfObject& value);

// Validates and defaults a manifest in valid JSON, less its unknown fields. It reads back all that
// `to_json` writes of an object with no owner.
[[nodiscard]] std::optional<Object> decode(const std::string& json_text,
                                           config::Diagnostics& diagnostics);

[[nodiscard]] std::string to_json(const Object& object);
[[nodiscard]] std::string metadata_json(const Object& object);
[[nodiscard]] std::string json_string(std::string_view text);

// Null, or empty, where the document has no such value.
[[nodiscard]] const nlohmann::json& value_at(const nlohmann::json& document, const char* pointer);
[[nodiscard]] std::string text_at(const nlohmann::json& document, const char* pointer);
[[nodiscard]] std::string dump(const nlohmann::json& document);

}  // namespace fairgate::api
