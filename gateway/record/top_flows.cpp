#include "gateway/record/top_flows.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

namespace fairgate::record {

FlowName::FlowName(std::string_view backend_name, std::string_view schema_name,
                   std::string_view flow_name)
    : backend{backend_name}, schema{schema_name}, flow{flow_name} {
  for (const std::string_view part : {backend, schema, flow}) {
    hash = XXH3_64bits_withSeed(part.data(), part.size(), hash);
  }
}

Tally& Tally::operator+=(const Tally& more) {
  requests += more.requests;
  refused += more.refused;
  waited += more.waited;
  return *this;
}

void TopFlows::Slot::catch_up(Instant now) {
  const std::int64_t behind = now.time_since_epoch() / period - period_number;
  if (behind <= 0) return;
  period_number += behind;
  earlier = behind == 1 ? row.tally : Tally{};
  row.tally = {};
  votes = std::min(votes, earlier.requests);
}

void TopFlows::add(const FlowName& name, const Tally& request, Instant now) {
  const std::lock_guard lock{lock_};
  Set& set = sets_[name.hash % sets_.size()];
  auto* slot = std::ranges::find(set, name.hash, &Slot::hash);
  if (slot == set.end()) {
    for (Slot& each : set) each.catch_up(now);
    slot = std::ranges::min_element(set, {}, &Slot::votes);
    if (slot->votes > 0) {
      --slot->votes;
      return;
    }
    slot->hash = name.hash;
    slot->earlier = slot->row.tally = {};
    slot->row.backend = name.backend;
    slot->row.schema = name.schema;
    slot->row.flow = name.flow.substr(0, longest_flow);
  }
  slot->catch_up(now);
  ++slot->votes;
  slot->row.tally += request;
}

std::vector<FlowRow> TopFlows::top(std::span<const TopFlows> workers, std::size_t count,
                                   Instant now) {
  std::map<std::size_t, FlowRow> by_hash;
  for (const TopFlows& worker : workers) {
    std::unique_lock lock{worker.lock_};
    auto sets = worker.sets_;
    lock.unlock();
    for (Set& set : sets) {
      for (Slot& slot : set) {
        slot.catch_up(now);
        slot.row.tally += slot.earlier;
        if (slot.row.tally.requests == 0) continue;
        const auto [known, is_new] = by_hash.try_emplace(slot.hash, slot.row);
        if (!is_new) known->second.tally += slot.row.tally;
      }
    }
  }
  std::vector<FlowRow> rows;
  rows.reserve(by_hash.size());
  for (auto& [hash, row] : by_hash) rows.push_back(std::move(row));
  std::ranges::stable_sort(rows, std::greater{},
                           [](const FlowRow& row) { return row.tally.requests; });
  rows.resize(std::min(rows.size(), count));
  return rows;
}

}  // namespace fairgate::record
