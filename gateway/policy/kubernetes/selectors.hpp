// The one object that a list or watch is narrowed to by its field selector.
#pragma once

#include <string>
#include <string_view>

namespace fairgate::policy {

// Empty if the query names none, or if any list option is one that the apiserver cannot parse.
[[nodiscard]] std::string name_from_list_options(std::string_view query);

}  // namespace fairgate::policy
