// Answers /v1/models for several backends, by asking one server of each. A backend that does not
// answer is left out.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "gateway/worker.hpp"

namespace fairgate::inference {

class Catalog;

// Null if the call is no such request, or if one backend's own answer will do. Otherwise `done` is
// called once, later, unless the Catalog has been let go: with nothing if no backend answered.
[[nodiscard]] std::shared_ptr<Catalog> list_models(
    gateway::Worker& worker, const gateway::Snapshot& snapshot, const http::Head& request,
    const policy::Call& call, std::function<void(std::optional<std::string>)> done);

}  // namespace fairgate::inference
