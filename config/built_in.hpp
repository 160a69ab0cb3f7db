// The FlowSchemas and levels that a backend has without being told, and how others lie over them.
#pragma once

#include <string>
#include <string_view>

#include "config/config.hpp"

namespace fairgate::config {

// A version 5 UUID, the same on every replica and in every run.
[[nodiscard]] std::string derived_uid(std::string_view kind, std::string_view name);

// Those of kube-apiserver 1.34, or `exempt` and `default` for inference.
[[nodiscard]] const ApfObjects& built_in_objects(Protocol protocol);

[[nodiscard]] constexpr bool is_mandatory(std::string_view name) {
  return name == "exempt" || name == "catch-all";
}

inline constexpr const char* auto_update_annotation = "apf.kubernetes.io/autoupdate-spec";

// What that annotation's value says. Nothing if it is no boolean to Go's strconv.ParseBool.
[[nodiscard]] std::optional<bool> auto_update(std::string_view value);

[[nodiscard]] bool applies_to(const apf::FlowSchema& schema, const Backend& backend);

// What `Backend::schemas` and `levels` hold. Of objects with one name, the files' wins over the
// cluster's, and that over the built-in one. If there is a `base`, it replaces the built-in
// objects.
[[nodiscard]] ApfObjects effective_objects(const Backend& backend, const ApfObjects& files,
                                           const ApfObjects& cluster = {},
                                           const ApfObjects* base = nullptr);

// The object of that name, or null.
template <typename Object>
[[nodiscard]] const Object* find_named(const std::vector<Object>& objects, std::string_view name) {
  for (const Object& object : objects) {
    if (object.name == name) return &object;
  }
  return nullptr;
}

}  // namespace fairgate::config
