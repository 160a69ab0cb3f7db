// The result of simulations as one JSON value, of which the table and the page are views.
// docs/simulate.md describes it.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <span>
#include <string>

#include "simulate/replay.hpp"
#include "simulate/simulation.hpp"

namespace fairgate::simulate {

using Json = nlohmann::ordered_json;

struct Run {
  std::string configuration;  // Its name for people.
  const Simulation& simulation;
};

// Of one run, or of two that are compared. `reading` is null for a workload.
[[nodiscard]] Json report_of(std::span<const Run> runs, const Reading* reading);

[[nodiscard]] std::string json_text(const Json& report);
// It loads nothing.
[[nodiscard]] std::string html_page(const Json& report);

}  // namespace fairgate::simulate
