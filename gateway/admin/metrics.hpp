// Gathers every count that the gateway keeps, at the moment of a scrape.
#pragma once

#include <string>

#include "gateway/snapshot.hpp"

namespace fairgate::admin {

// In Prometheus' text format. `loop` is the calling thread's.
[[nodiscard]] std::string scrape(const gateway::State& state, const gateway::Snapshot& snapshot,
                                 net::Loop& loop);

}  // namespace fairgate::admin
