// Shuffle sharding: the few queues of a level that a flow may use. The hash and the deal are those
// of k8s.io/apiserver's pkg/util/shufflesharding, so a flow has the same hand here as there.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "apf/objects.hpp"

namespace fairgate::apf {

// A valid level's hand takes at most 60 bits of the hash, which leaves it at most 15 queues.
using Hand = std::array<std::int32_t, 15>;

[[nodiscard]] std::uint64_t flow_hash(std::string_view schema, std::string_view distinguisher);

// The first `hand_size` entries are distinct queue indices; the rest are zero.
[[nodiscard]] Hand deal(std::uint64_t hash, const Queuing& queuing);

}  // namespace fairgate::apf
