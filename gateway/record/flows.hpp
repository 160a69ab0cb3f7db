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
  static FlowName name_of(const policy::Call& call, const policy::Backend* backend) {
    const apf::Request& request = call.request;
    const std::string_view where = backend != nullptr ? backend->settings.name : std::string_view{};
    if (backend != nullptr && call.classification) {
      return {where, backend->schema_of(call).name, call.flow};
    }
    return {
        where, {}, request.user.empty() || request.anonymous() ? request.address : request.user};
  }

  void add(std::size_t worker, const policy::Call& call, const policy::Backend* backend,
           const Outcome& outcome, Instant now) {
    const FlowName name = name_of(call, backend);
    const Tally request{1, outcome.refusal ? 1U : 0U, outcome.waited};
    all[worker].add(name, request, now);
    if (outcome.refusal) refused[worker].add(name, request, now);
  }

  // By worker.
  std::vector<TopFlows> all;
  std::vector<TopFlows> refused;
};

}  // namespace fairgate::record
