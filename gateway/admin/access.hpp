// Who may use the admin listener beyond its probes.
#pragma once

#include <algorithm>

#include "gateway/identity/identifier.hpp"

namespace fairgate::admin {

[[nodiscard]] inline bool is_admin(const identity::Caller& caller, const config::Admin& settings) {
  const auto& groups = caller.identity->groups;
  return std::ranges::find_first_of(groups, settings.groups) != groups.end();
}

}  // namespace fairgate::admin
