#include "config/diagnostic.hpp"

#include <algorithm>
#include <array>

namespace fairgate::config {

std::string render(const Diagnostic& diagnostic) {
  constexpr std::array severities{"error: ", "warning: ", "note: "};
  std::string out = diagnostic.file;
  if (diagnostic.line > 0) out += ":" + std::to_string(diagnostic.line);
  if (!out.empty()) out += ": ";
  out += severities.at(static_cast<std::size_t>(diagnostic.severity));
  if (!diagnostic.field.empty()) out += diagnostic.field + ": ";
  out += diagnostic.problem;
  if (!diagnostic.object.empty()) out += " (in " + diagnostic.object + ")";
  if (!diagnostic.fix.empty()) out += "\n  fix: " + diagnostic.fix;
  return out;
}

std::string render(const Diagnostics& diagnostics) {
  std::string out;
  for (const Diagnostic& diagnostic : diagnostics) out += render(diagnostic) + "\n";
  return out;
}

bool has_errors(const Diagnostics& diagnostics) {
  return std::any_of(diagnostics.begin(), diagnostics.end(),
                     [](const Diagnostic& d) { return d.severity == Severity::error; });
}

}  // namespace fairgate::config
