// Finds the objects in the given files and sorts them by kind, opening Lists on the way.
#pragma once

#include <string>
#include <vector>

#include "config/context.hpp"

namespace fairgate::config {

// No two objects of a kind share a name, and there is at most one Gateway and one EventRateLimit.
struct Manifests {
  std::vector<Field> gateways;
  std::vector<Field> backends;
  std::vector<Field> rate_limits;
  std::vector<Field> schemas;
  std::vector<Field> levels;
  std::vector<Field> event_limits;
  std::vector<Field> all;  // In the order given.
  bool complete = true;    // No file or object was lost to an error.
};

[[nodiscard]] Manifests find_manifests(Context& context);

// The objects, as they stand, in one List in JSON.
[[nodiscard]] std::string list_of(const Manifests& manifests);

}  // namespace fairgate::config
