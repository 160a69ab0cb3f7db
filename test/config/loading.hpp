// Loads configurations from text, and says what came of it in forms that are easy to compare.
#pragma once

#include <set>
#include <string>
#include <utility>

#include "config/load.hpp"
#include "test/support/catch.hpp"

namespace fairgate::config::testing {

using Fields = std::set<std::string>;

inline const std::string data_folder = FAIRGATE_SOURCE_DIR "/test/data/apf/";

// An object of fairgate/v1 on two lines, with its spec on the second.
inline std::string own(const std::string& kind, const std::string& spec,
                       const std::string& name = "main") {
  return "---\n{apiVersion: fairgate/v1, kind: " + kind + ", metadata: {name: " + name +
         "}, spec: {" + spec + "}}\n";
}

inline std::string flow_control(const std::string& kind, const std::string& metadata,
                                const std::string& spec, const std::string& version = "v1") {
  return "---\n{apiVersion: flowcontrol.apiserver.k8s.io/" + version + ", kind: " + kind +
         ", metadata: {" + metadata + "}, spec: {" + spec + "}}\n";
}

inline Loaded load_text(std::string text, Options options = {.offline = true}) {
  options.texts.push_back({"a.yaml", std::move(text)});
  options.keep_objects = true;
  return load(options);
}

inline Config valid(Loaded loaded) {
  INFO(render(loaded.diagnostics));
  REQUIRE(loaded.config);
  return std::move(*loaded.config);
}

// The field of each diagnostic of that severity, or its file or flag if it has none.
inline Fields fields(const Loaded& loaded, Severity severity = Severity::error) {
  Fields found;
  for (const Diagnostic& diagnostic : loaded.diagnostics) {
    if (diagnostic.severity != severity) continue;
    found.insert(diagnostic.field.empty() ? diagnostic.file : diagnostic.field);
  }
  return found;
}

inline bool says(const Loaded& loaded, const std::string& words) {
  const std::string said = render(loaded.diagnostics);
  UNSCOPED_INFO(said);
  return said.find(words) != std::string::npos;
}

}  // namespace fairgate::config::testing
