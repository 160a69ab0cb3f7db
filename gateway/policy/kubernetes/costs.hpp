// What a Kubernetes request costs in seats.
//
// The units and caps are those of k8s.io/apiserver, pkg/util/flowcontrol/request. It prices a list
// by the size of the whole resource; here the price is what such lists returned before.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <cstdint>
#include <optional>

#include "gateway/policy/call.hpp"
#include "gateway/policy/kubernetes/recent.hpp"

namespace fairgate::policy {

// Whether a watch starts with the objects that exist, and whether a bookmark says when those end.
enum class Replay : std::uint8_t { none, unmarked, marked };
[[nodiscard]] Replay replay_of(const Call& call);

// False for the calls that always cost one seat, which need no CostBook.
[[nodiscard]] bool has_variable_cost(const Call& call);

class CostBook {
 public:
  static constexpr std::uint64_t bytes_per_seat = 100'000;
  static constexpr std::size_t max_shapes = 32768;

  explicit CostBook(std::uint64_t seed) : seed_{seed} {}

  [[nodiscard]] apf::Cost price(const Call& call, Instant now);

  // Notes the uncompressed size of a list or a replay. Of one that was not `whole`, it is a floor.
  void learn(const Call& call, std::uint64_t bytes, bool whole, Instant now);

  // Counts an established watch in, with +1, or out again, with -1.
  void count_watch(const Call& call, int change);

 private:
  struct Largest {
    std::uint64_t bytes = 0;
    Instant seen;
  };

  [[nodiscard]] std::uint64_t scope_of(const apf::Request& request, std::string_view namespace_name,
                                       std::string_view name) const;
  [[nodiscard]] static std::uint64_t shape_of(const Call& call, std::uint64_t scope);
  [[nodiscard]] apf::Cost price_list(const Call& call, Instant now);
  [[nodiscard]] apf::Cost price_write(const apf::Request& request) const;

  std::uint64_t seed_;
  Recent<std::uint64_t, std::uint64_t> by_shape_{max_shapes};
  // For a shape not seen yet, so that a new selector each time buys no cheaper price.
  Recent<std::uint64_t, Largest> by_scope_{max_shapes};
  boost::unordered_flat_map<std::uint64_t, std::int32_t> watchers_;  // One entry a watch at most.
};

}  // namespace fairgate::policy
