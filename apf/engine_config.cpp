// The Scheduler's levels and lanes: how they come and go, and what is reported of them.
#include <limits>

#include "apf/engine.hpp"

namespace fairgate::apf {

std::vector<LaneHandle> Scheduler::Engine::configure(std::span<const FlowSchema> schemas,
                                                     std::span<const PriorityLevel> levels,
                                                     std::int32_t total_seats, Instant now,
                                                     Changes& changes) {
  if (levels_.empty()) ticks_ = Ticks{now};
  set_time(now);
  for (auto& [name, level] : levels_) level.configured = false;
  for (const PriorityLevel& spec : levels) {
    Level& level = levels_.try_emplace(spec.name, mode_, now_).first->second;
    level.spec = spec;
    level.configured = true;
  }

  std::vector<LaneHandle> lanes;
  lanes.reserve(schemas.size());
  for (const FlowSchema& schema : schemas) {
    const auto level = levels_.find(schema.level);
    const bool dangling = level == levels_.end() || !level->second.configured;
    lanes.push_back(dangling ? nullptr : lane_for(schema.name, level->second));
  }

  for (auto& [name, level] : levels_) level.seated = level.configured || !level.idle();
  set_total_seats(total_seats, now, changes);
  forget_unused();
  return lanes;
}

void Scheduler::Engine::set_total_seats(std::int32_t total_seats, Instant now, Changes& changes) {
  set_time(now);
  total_seats_ = total_seats;
  divide_seats();
  run_timers();
  settle(changes);
}

LaneHandle Scheduler::Engine::lane_for(const std::string& schema, Level& level) {
  LaneHandle& lane = lanes_[{schema, level.spec.name}];
  if (!lane) {
    constexpr std::uint64_t large_odd_step = 0xda942042e4dd58b5;
    lane = std::make_shared<Lane>(Lane{
        .level = &level,
        .salt = seed_ += large_odd_step,
        .counts = {.schema = schema, .level = level.spec.name},
    });
    ++level.lanes;
  }
  return lane;
}

// A lane to which nobody else has a handle can get no more requests.
void Scheduler::Engine::forget_unused() {
  std::erase_if(lanes_, [](const auto& entry) {
    const LaneHandle& lane = entry.second;
    const bool unused = lane.use_count() == 1 && lane->counts.load == Load{};
    if (unused) --lane->level->lanes;
    return unused;
  });
  std::erase_if(levels_,
                [](const auto& entry) { return !entry.second.seated && entry.second.lanes == 0; });
}

void Scheduler::Engine::divide_seats() {
  std::vector<PriorityLevel> specs;
  for (auto& [name, level] : levels_) {
    record_history(level);
    if (level.seated) specs.push_back(level.spec);
  }
  const std::vector<SeatLimits> limits = seat_limits(specs, total_seats_, mode_);
  const bool inference = mode_ == Mode::inference;
  constexpr std::int32_t unlimited = std::numeric_limits<std::int32_t>::max();
  pool_.resize(lendable_seats(limits, total_seats_), inference ? total_seats_ : unlimited);

  capacity_ = {};
  preemptible_.clear();
  auto next_limits = limits.begin();
  for (auto& entry : levels_) {
    Level& level = entry.second;
    if (!level.seated) {
      pool_.edit(level.account, [](Account& account) { account = {}; });
      continue;
    }
    const SeatLimits own = *next_limits++;
    pool_.edit(level.account, [&](Account& account) {
      account.limits = own;
      account.shares = level.spec.shares;
      account.recalled = std::min<std::int64_t>(account.recalled, own.nominal);
    });
    level.width_cap = inference ? unlimited : width_cap(level.spec, own.nominal);
    if (inference && level.spec.preemptible) preemptible_.push_back(&level);
    capacity_.seats += own.nominal;
    capacity_.waiting_room += level.waiting_room();
  }
}

void Scheduler::Engine::retire_if_idle(Level& level) {
  if (level.configured || !level.idle()) return;
  level.seated = false;
  divide_seats();
}

std::int64_t Scheduler::Engine::current_limit(const Level& level) const {
  const Account& account = level.account;
  if (level.spec.exempt) return std::max<std::int64_t>(account.limits.lower, level.load.seats);
  const std::int64_t reach =
      account.idle_reserve() + std::max<std::int64_t>(pool_.room(account), 0);
  return account.held() + std::max<std::int64_t>(std::min(reach, pool_.vacant(account)), 0);
}

void Scheduler::Engine::record_history(Level& level) {
  if (!level.ticks.due(now_)) return;
  level.history.record(level.load, {current_limit(level), level.waiting_room()},
                       level.ticks.take(now_));
}

void Scheduler::Engine::set_time(Instant now) {
  now_ = std::max(now_, now);
  if (!ticks_.due(now_)) return;
  const Duration elapsed = ticks_.take(now_);
  for (std::size_t kind = 0; kind < loads_.size(); ++kind) {
    record(histories_[kind], loads_[kind], capacity_, elapsed);
  }
}

Report Scheduler::Engine::report(Instant now) {
  set_time(now);
  forget_unused();
  Report report{.total_seats = total_seats_, .read_only = histories_[1], .mutating = histories_[0]};
  for (auto& [name, level] : levels_) {
    if (!level.seated) continue;
    record_history(level);
    report.levels.emplace_back(level.report()).current_limit = current_limit(level);
  }
  for (const auto& [names, lane] : lanes_) {
    if (lane->used) report.lanes.push_back(lane->counts);
  }
  return report;
}

std::vector<LevelContents> Scheduler::Engine::contents(std::size_t max_requests) const {
  std::vector<LevelContents> all;
  for (const auto& [name, level] : levels_) {
    if (level.seated)
      max_requests -= all.emplace_back(level.contents(max_requests)).requests.size();
  }
  return all;
}

}  // namespace fairgate::apf
