// The Scheduler's state for one priority level, and for one schema's way into it.
#pragma once

#include <cstdint>
#include <string>

#include "apf/history.hpp"
#include "apf/job.hpp"
#include "apf/objects.hpp"
#include "apf/pool.hpp"
#include "apf/queue_set.hpp"
#include "apf/report.hpp"

namespace fairgate::apf {

struct Level;

// Two flows of a level whose names have the same hash are served as one. A secret seed keeps that a
// matter of chance.
struct FlowKey {
  const Level* level = nullptr;
  std::uint64_t hash = 0;
  explicit operator std::uint64_t() const { return hash; }
  bool operator==(const FlowKey&) const = default;
};
using FlowTable = Table<Flow, FlowKey>;

// A level that is no longer configured is quiescing while it is seated, and dormant otherwise: it
// is kept only because a request that was classified earlier may still arrive by one of its lanes.
struct Level {
  Level(Mode mode, Instant now) : queues{mode}, ticks{now} {}

  PriorityLevel spec;
  bool configured = false;
  bool seated = false;  // It takes part in the division of the seats.
  std::int32_t lanes = 0;
  std::int32_t width_cap = 1;

  Account account;  // Of an exempt level, only the limits are used.
  QueueSet queues;
  JobList running;  // Oldest first.
  JobList preempted;
  std::int64_t preempted_seats = 0;
  Links<Level> in_backlog;

  FlowKey last_claimant;
  Instant last_claimant_until;
  Instant crowded_until;
  Instant recalled_until;

  Load load;
  Totals totals;
  Ticks ticks;
  LevelHistory history;

  // A Reject level is one whose only queue has no room.
  [[nodiscard]] Queuing queuing() const { return spec.queuing.value_or(Queuing{1, 1, 0}); }
  [[nodiscard]] double waiting_room() const {
    return static_cast<double>(queuing().queues) * queuing().queue_length_limit;
  }
  [[nodiscard]] bool idle() const { return load == Load{}; }

  // Everything but the current limit, which depends on the other levels.
  [[nodiscard]] LevelReport report() const;
  [[nodiscard]] LevelContents contents(std::size_t max_requests) const;
};

struct Lane {
  Level* level = nullptr;
  std::uint64_t salt = 0;  // Sets its flows apart from those of other lanes.
  bool used = false;
  LaneReport counts;
};

}  // namespace fairgate::apf
