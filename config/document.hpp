// YAML or JSON text as JSON values that know their lines, read as kubectl reads them: YAML 1.1
// scalars, anchors and merge keys, or a stream of JSON values. Duplicate keys are errors.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "config/diagnostic.hpp"

namespace fairgate::config {

// The lines of a value and of all that it holds.
struct Lines {
  int line = 0;
  std::string key;
  std::vector<Lines> children;  // A list's in order; a mapping's sorted by key.
};

struct Document {
  std::shared_ptr<nlohmann::json> value;
  Lines lines;
};

// The documents that are not empty, up to the first syntax error. No message quotes a value.
[[nodiscard]] std::vector<Document> parse_documents(const std::string& file,
                                                    const std::string& text,
                                                    Diagnostics& diagnostics);

// Valid JSON text as YAML that reads back the same.
[[nodiscard]] std::string json_to_yaml(std::string_view json_text);

}  // namespace fairgate::config
