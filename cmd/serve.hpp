// What `demo` shares with `serve`.
#pragma once

#include <functional>

#include "cmd/commands.hpp"

namespace fairgate::cmd {

// Serves until a signal. `ready` is given the URLs of the first listener and of the admin listener.
int run_gateway(const config::Options& options, const ServeOptions& serving,
                const std::function<void(const std::string&, const std::string&)>& ready,
                std::function<void()> start_flood = {});

}  // namespace fairgate::cmd
