// The JSON behind the live page, whose own files are in the folder `live`.
#pragma once

#include <string>
#include <string_view>

#include "gateway/snapshot.hpp"

namespace fairgate::admin {

// This replica at this moment. `loop` is the calling thread's.
[[nodiscard]] std::string live_state(const gateway::State& state, const gateway::Snapshot& snapshot,
                                     net::Loop& loop);

// Explains the request that a query string describes with `method`, `target`, `user`, `model`,
// `host`, `header` and comma-separated `groups`.
[[nodiscard]] std::string live_explanation(const gateway::Snapshot& snapshot,
                                           std::string_view parameters);

}  // namespace fairgate::admin
