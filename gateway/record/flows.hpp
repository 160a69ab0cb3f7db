// Who has been asking, and who has been refused, for the live page.
#pragma once

#include <vector>

#include "gateway/policy/policy.hpp"
#include "gateway/record/outcome.hpp"
#include "gateway/record/top_flows.hpp"

namespace fairgate::record {

struct Flows {
  explicit Flows(std::size_t workers) : all(workers), refused(workers) {}

  // A call that was never classified counts under its user, or else its address.
  void add(std::size_t worker, const policy::Call& call, const policy::Backend* backend,
           const Outcome& outcome, Instant now) {
    FlowName name{.flow = call.request.user};
    if (name.flow.empty() || call.request.anonymous()) name.flow = call.request.address;
    if (backend != nullptr) {
      name.backend = backend->settings.name;
      if (call.classification) name = {name.backend, backend->schema_of(call).name, call.flow};
    }
    const Tally request{1, outcome.refusal ? 1U : 0U, outcome.waited};
    all[worker].add(name, request, now);
    if (outcome.refusal) refused[worker].add(name, request, now);
  }

  // By worker.
  std::vector<TopFlows> all;
  std::vector<TopFlows> refused;
};

}  // namespace fairgate::record
