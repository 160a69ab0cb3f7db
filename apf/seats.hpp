// How a backend's seats are divided between its priority levels, and what follows from that.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "apf/objects.hpp"

namespace fairgate::apf {

enum class Mode {
  kubernetes,  // The apiserver's arithmetic; queues share seat-time.
  inference,   // The total is a hard limit; flows share tokens.
};

struct SeatLimits {
  std::int32_t nominal = 0;  // What the level is entitled to.
  std::int32_t lower = 0;    // The part of that which it never lends.
  std::int32_t upper = 0;    // What it may reach by borrowing.
  bool operator==(const SeatLimits&) const = default;
};

// The limits of each level, in order. For `kubernetes` every nominal is rounded up. For
// `inference` they add up to `total`, and each level with shares has a seat if there are enough.
[[nodiscard]] std::vector<SeatLimits> seat_limits(std::span<const PriorityLevel> levels,
                                                  std::int32_t total, Mode mode);

// The seats that levels may borrow from each other: all but the lower ones.
[[nodiscard]] std::int32_t lendable_seats(std::span<const SeatLimits> limits, std::int32_t total);

// The most seats that one Kubernetes request takes in this level, whatever its estimate.
[[nodiscard]] std::int32_t width_cap(const PriorityLevel& level, std::int32_t nominal);

// How many one-seat requests a lone flow may have open, running or waiting, before one is refused,
// while a limited level has `seats` seats.
[[nodiscard]] std::int64_t open_requests_per_flow(const PriorityLevel& level, std::int32_t seats);

// The probability that two flows are dealt the same set of queues.
[[nodiscard]] double same_hand_odds(const Queuing& queuing);

struct Objects {
  std::vector<FlowSchema> schemas;
  std::vector<PriorityLevel> levels;
};

// What applies on one backend: neither the schemas that name only other backends, nor the levels
// that only such schemas use.
[[nodiscard]] Objects objects_for_backend(std::span<const FlowSchema> schemas,
                                          std::span<const PriorityLevel> levels,
                                          std::string_view backend);

}  // namespace fairgate::apf
