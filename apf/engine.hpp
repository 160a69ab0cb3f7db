// The inside of a Scheduler. engine_config.cpp keeps its levels and lanes and reports on them;
// engine.cpp takes a job from arrival to departure.
//
// Between calls no waiting job could start, and `backlog_` lists exactly the levels with waiters.
// Only those levels are ever scanned for a request.
#pragma once

#include <array>
#include <map>
#include <queue>
#include <string>
#include <utility>
#include <vector>

#include "apf/level.hpp"
#include "apf/scheduler.hpp"

namespace fairgate::apf {

class Scheduler::Engine {
 public:
  Engine(Mode mode, std::uint64_t seed) : mode_{mode}, seed_{seed} {}

  std::vector<LaneHandle> configure(std::span<const FlowSchema> schemas,
                                    std::span<const PriorityLevel> levels, std::int32_t total_seats,
                                    Instant now, Changes& changes);
  void set_total_seats(std::int32_t total_seats, Instant now, Changes& changes);
  Report report(Instant now);
  [[nodiscard]] std::vector<LevelContents> contents(std::size_t max_requests) const;

  Verdict submit(Job& job, Lane& lane, Instant now, Changes& changes);
  void finish(Job& job, std::int64_t tokens, Instant now, Changes& changes);
  Duration withdraw(Job& job, Withdrawal why, Instant now, Changes& changes);
  void advance(Instant now, Changes& changes);
  [[nodiscard]] Instant next_wake() const;
  [[nodiscard]] Load load() const { return Load{loads_[0]} += loads_[1]; }

 private:
  static constexpr std::size_t idle_flows_kept = 131072;
  using LevelList = List<Level, &Level::in_backlog>;

  // The seats of a finished job, which go back after its additional latency.
  struct Release {
    Instant due;
    Lane* lane;
    std::int32_t seats;
    bool held_back;
    bool read_only;
    bool operator>(const Release& other) const { return due > other.due; }
  };

  LaneHandle lane_for(const std::string& schema, Level& level);
  void forget_unused();
  void divide_seats();
  void retire_if_idle(Level& level);
  [[nodiscard]] std::int64_t current_limit(const Level& level) const;
  void record_history(Level& level);
  void set_time(Instant now);

  void run_timers();
  void expire(Level& level);
  void count(Lane& lane, bool read_only, const Load& change);
  void arrive(Job& job, Lane& lane);
  void enqueue(Job& job);
  void note_claimant(Level& level, const Job& job);
  Verdict refuse(Job& job);
  Duration abandon(Job& job, std::uint64_t Totals::* reason);
  void release_flow(Job& job);
  void release(const Release& seats);

  void settle(Changes& changes);
  void dispatch(Changes& changes, const Job* submitted);
  Job* start_next();
  Job* start_on_reserve(bool owner_waits);
  Job* start(Job& job, std::int64_t room, bool held_back);
  void run(Job& job);
  void preempt(Changes& changes);
  [[nodiscard]] std::int64_t seats_to_reclaim() const;
  [[nodiscard]] Level* newest_borrower() const;

  Mode mode_;
  std::uint64_t seed_;
  std::int32_t total_seats_ = 0;
  std::map<std::string, Level> levels_;
  std::map<std::pair<std::string, std::string>, LaneHandle> lanes_;  // By schema and level.
  std::vector<Level*> preemptible_;

  Pool pool_;
  FlowTable flows_{idle_flows_kept};
  LevelList backlog_;
  std::priority_queue<Release, std::vector<Release>, std::greater<>> releases_;
  Instant next_expiry_ = Instant::max();  // No level's crowding or recall ends before this.
  Instant now_;

  Capacity capacity_;
  Ticks ticks_{Instant{}};
  std::array<Load, 2> loads_;  // Mutating and read-only, without exempt requests.
  std::array<KindHistory, 2> histories_;
};

}  // namespace fairgate::apf
