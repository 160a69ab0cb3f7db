// The metrics of RateLimits, the store and the state folder.
#pragma once

#include "gateway/admin/series.hpp"
#include "gateway/snapshot.hpp"

namespace fairgate::admin {

void add_limit_metrics(const Series& series, const gateway::State& state,
                       const gateway::Snapshot& snapshot);

}  // namespace fairgate::admin
