// The /usage page: each limit's use by key, and tokens by caller, group and model.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "gateway/snapshot.hpp"

namespace fairgate::admin {

using UsageAnswer = std::function<void(int status, std::string_view type, std::string_view body)>;

// Answers once, on `loop`, which is the calling thread's: at once or later, and not at all if the
// result has been let go by then.
[[nodiscard]] std::shared_ptr<void> report_usage(gateway::State& state, net::Loop& loop,
                                                 std::string_view parameters, bool accepts_csv,
                                                 UsageAnswer answer);

}  // namespace fairgate::admin
