// The options of a list or a watch.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fairgate::policy {

// A boolean option: any value but `0` and `false` is true.
[[nodiscard]] std::optional<bool> query_flag(std::string_view query, std::string_view name);

// The one object that the field selector narrows the call to. Empty if it names none, or if any
// list option is one that the apiserver cannot parse.
[[nodiscard]] std::string name_from_list_options(std::string_view query);

}  // namespace fairgate::policy
