// What loading a configuration has to say: where, what, and how to fix it. Never a credential.
#pragma once

#include <string>
#include <vector>

namespace fairgate::config {

enum class Severity { error, warning, note };

struct Diagnostic {
  Severity severity = Severity::error;
  std::string file;   // Or the flag; empty if it concerns the configuration as a whole.
  int line = 0;       // From 1; 0 if there is none.
  std::string field;  // As the apiserver spells it, such as spec.rules[0].subjects; may be empty.
  std::string problem;
  std::string fix;     // May be empty.
  std::string object;  // Such as FlowSchema "batch"; may be empty.
};

using Diagnostics = std::vector<Diagnostic>;

// "FILE:LINE: error: FIELD: PROBLEM (in OBJECT)\n  fix: FIX", with no final newline.
[[nodiscard]] std::string render(const Diagnostic& diagnostic);

// Each one, followed by a newline.
[[nodiscard]] std::string render(const Diagnostics& diagnostics);

[[nodiscard]] bool has_errors(const Diagnostics& diagnostics);

}  // namespace fairgate::config
