// The limits that one call falls under, in words.
#pragma once

#include <vector>

#include "gateway/policy/explanation.hpp"

namespace fairgate::policy {

void explain_limits(const config::Config& config, const config::Backend& backend, const Call& call,
                    std::vector<Explanation::Row>& rows);

}  // namespace fairgate::policy
