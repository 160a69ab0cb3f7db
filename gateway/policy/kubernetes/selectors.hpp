// The options of a list or a watch.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fairgate::policy {

// One term of a selector.
struct Requirement {
  enum class Relation { exists, absent, in, not_in, less, greater };
  std::string key;
  Relation relation = Relation::in;
  std::vector<std::string> values;

  // `value` is that of the label or field, or null if the object has none.
  [[nodiscard]] bool matches(const std::string* value) const;
};

using Selector = std::vector<Requirement>;

// Nothing if the text is malformed.
[[nodiscard]] std::optional<Selector> parse_field_selector(std::string_view text);
[[nodiscard]] std::optional<Selector> parse_label_selector(std::string_view text);

// A boolean option: any value but `0` and `false` is true.
[[nodiscard]] std::optional<bool> query_flag(std::string_view query, std::string_view name);

// The one object that the field selector narrows the call to. Empty if it names none, or if any
// list option is one that the apiserver cannot parse.
[[nodiscard]] std::string name_from_list_options(std::string_view query);

}  // namespace fairgate::policy
