// Reads FlowSchema and PriorityLevelConfiguration in every API version. Defaults, verdicts and
// field paths are those of Kubernetes' pkg/apis/flowcontrol.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "apf/objects.hpp"
#include "config/field.hpp"

namespace fairgate::config {

[[nodiscard]] apf::FlowSchema read_flow_schema(const Field& object);
[[nodiscard]] apf::PriorityLevel read_priority_level(const Field& object);

using ApfObject = std::variant<apf::FlowSchema, apf::PriorityLevel>;

// One object that comes from no file, such as a cluster's, whose unknown fields are ignored.
// `source` names it in diagnostics. Absent if it has errors.
[[nodiscard]] std::optional<ApfObject> decode_apf_object(const std::string& json_text,
                                                         const std::string& source,
                                                         UnknownFields unknown,
                                                         Diagnostics& diagnostics);

}  // namespace fairgate::config
