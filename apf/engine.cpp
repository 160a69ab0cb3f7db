// A job's way through the Scheduler: arrival, dispatch, preemption and departure.
#include "apf/engine.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cassert>

#include "apf/classifier.hpp"

namespace fairgate::apf {
namespace {

// How long "lately" is, for a level's having had several flows.
constexpr Duration crowd_memory = std::chrono::seconds{10};
// How long a Reject level keeps the seats that it found lent out.
constexpr Duration recall_memory = std::chrono::seconds{1};

FlowKey flow_key(const Lane& lane, std::string_view distinguisher) {
  return {lane.level, XXH3_64bits_withSeed(distinguisher.data(), distinguisher.size(), lane.salt)};
}

// Fewer final seats are held for longer, so that their work stays the same.
Cost cut_to(Cost cost, std::int64_t seats) {
  if (cost.initial_seats > seats) cost.initial_seats = static_cast<std::int32_t>(seats);
  if (cost.final_seats > seats) {
    cost.additional_latency = cost.additional_latency * cost.final_seats / seats;
    cost.final_seats = static_cast<std::int32_t>(seats);
  }
  return cost;
}

std::int64_t least_for_next(const Level& level) {
  return level.account.least_for(level.queues.next().cost.width());
}

}  // namespace

// Every limited job is queued, and refused only if it cannot start at once from there. So a quiet
// flow gets a held-back seat even if its queues are full of other flows' requests.
Verdict Scheduler::Engine::submit(Job& job, Lane& lane, Instant now, Changes& changes) {
  assert(job.state == Job::State::idle);
  advance(now, changes);
  arrive(job, lane);
  Level& level = *lane.level;
  if (level.spec.exempt) {
    run(job);
    level.history.note_demand(level.load.demand());
    return {};
  }

  enqueue(job);
  const std::int64_t length = job.queue->load.waiting;
  dispatch(changes, &job);
  if (job.state == Job::State::waiting && length > level.queuing().queue_length_limit) {
    const Verdict refusal = refuse(job);
    settle(changes);
    return refusal;
  }
  if (level.spec.queuing) lane.counts.queue_length.observe(static_cast<double>(length));
  level.history.note_demand(level.load.demand());
  preempt(changes);
  return {job.state == Job::State::waiting ? Verdict::Kind::waiting : Verdict::Kind::running};
}

void Scheduler::Engine::finish(Job& job, std::int64_t tokens, Instant now, Changes& changes) {
  assert(job.state == Job::State::running || job.state == Job::State::preempted);
  set_time(now);
  Lane& lane = *job.lane;
  Level& level = *lane.level;
  const Duration took = now_ - job.started;
  auto& times = job.request->verb == "watch" ? lane.counts.watch_execution : lane.counts.execution;
  times.observe(to_seconds(took));

  if (job.state == Job::State::preempted) {
    level.preempted.erase(job);
    level.preempted_seats -= job.cost.width();
  } else {
    level.running.erase(job);
  }
  job.state = Job::State::idle;
  count(lane, job.read_only, {.executing = -1});
  if (!level.spec.exempt) {
    level.queues.finish(job, took, tokens);
    note_claimant(level, job);
    release_flow(job);
  }

  const Release seats{now_ + job.cost.additional_latency, &lane, job.cost.width(), job.held_back,
                      job.read_only};
  if (seats.due > now_) {
    releases_.push(seats);
  } else {
    release(seats);
  }
  run_timers();
  settle(changes);
}

Duration Scheduler::Engine::withdraw(Job& job, Withdrawal why, Instant now, Changes& changes) {
  assert(job.state == Job::State::waiting);
  set_time(now);
  const Duration wait = abandon(job, why == Withdrawal::left ? &Totals::left : &Totals::timed_out);
  run_timers();
  settle(changes);
  return wait;
}

void Scheduler::Engine::advance(Instant now, Changes& changes) {
  set_time(now);
  if (now_ < next_wake()) return;
  run_timers();
  settle(changes);
}

Instant Scheduler::Engine::next_wake() const {
  return releases_.empty() ? next_expiry_ : std::min(next_expiry_, releases_.top().due);
}

void Scheduler::Engine::run_timers() {
  for (; !releases_.empty() && releases_.top().due <= now_; releases_.pop()) {
    release(releases_.top());
  }
  if (now_ < next_expiry_) return;
  next_expiry_ = Instant::max();
  for (auto& [name, level] : levels_) expire(level);
}

void Scheduler::Engine::expire(Level& level) {
  pool_.edit(level.account, [&](Account& account) {
    if (level.crowded_until <= now_) account.crowded = false;
    if (level.recalled_until <= now_) account.recalled = 0;
  });
  if (level.account.crowded) next_expiry_ = std::min(next_expiry_, level.crowded_until);
  if (level.account.recalled > 0) next_expiry_ = std::min(next_expiry_, level.recalled_until);
}

void Scheduler::Engine::count(Lane& lane, bool read_only, const Load& change) {
  Level& level = *lane.level;
  record_history(level);
  lane.counts.load += change;
  level.load += change;
  if (!level.spec.exempt) loads_[read_only ? 1 : 0] += change;
}

void Scheduler::Engine::arrive(Job& job, Lane& lane) {
  Level& level = *lane.level;
  if (!level.seated) {
    level.seated = true;
    divide_seats();
  }
  job.lane = &lane;
  job.arrived = now_;
  job.held_back = false;
  job.read_only = job.request->read_only();
  job.cost = cut_to(job.cost, level.width_cap);

  lane.used = true;
  lane.counts.width.observe(job.cost.width());
  if (job.cost.watchers >= 0) lane.counts.watchers.observe(job.cost.watchers);
}

void Scheduler::Engine::enqueue(Job& job) {
  Lane& lane = *job.lane;
  Level& level = *lane.level;
  const std::string_view claimant = without_key_bucket(job.distinguisher, *job.request);
  const bool shares_claim = claimant.size() != job.distinguisher.size();
  job.flow = &flows_.acquire(flow_key(lane, job.distinguisher));
  job.claimant = shares_claim ? &flows_.acquire(flow_key(lane, claimant)) : job.flow;
  note_claimant(level, job);

  if (level.queues.empty()) backlog_.push_back(level);
  level.queues.add(job, lane.counts.schema, level.queuing());
  job.state = Job::State::waiting;
  count(lane, job.read_only, {.waiting = 1, .waiting_seats = job.cost.width()});
}

// A level is crowded while two claimants' requests have come or gone close together.
void Scheduler::Engine::note_claimant(Level& level, const Job& job) {
  const FlowKey claimant = FlowTable::key_of(*job.claimant);
  const bool recent = now_ < level.last_claimant_until || level.load.executing > 0;
  if (recent && claimant != level.last_claimant && level.queuing().queues > 1) {
    level.crowded_until = now_ + crowd_memory;
    if (!level.account.crowded) {
      pool_.edit(level.account, [](Account& account) { account.crowded = true; });
      next_expiry_ = std::min(next_expiry_, level.crowded_until);
    }
  }
  level.last_claimant = claimant;
  level.last_claimant_until = now_ + crowd_memory;
}

// A Reject level has no waiter to claim a lent seat when it comes back, so its refusal does that.
Verdict Scheduler::Engine::refuse(Job& job) {
  Level& level = *job.lane->level;
  if (level.spec.queuing) return {Verdict::Kind::queue_full, abandon(job, &Totals::queue_full)};

  const std::int64_t wanted = level.account.least_for(job.cost.width());
  if (wanted <= level.account.under_nominal()) {
    pool_.edit(level.account, [&](Account& account) {
      account.recalled = std::max(account.recalled, account.in_use() + wanted);
    });
    level.recalled_until = now_ + recall_memory;
    next_expiry_ = std::min(next_expiry_, level.recalled_until);
  }
  return {Verdict::Kind::concurrency_limit, abandon(job, &Totals::concurrency_limit)};
}

// Takes out a job that never started, and returns its flow's expected wait.
Duration Scheduler::Engine::abandon(Job& job, std::uint64_t Totals::* reason) {
  Lane& lane = *job.lane;
  Level& level = *lane.level;
  ++(lane.counts.totals.*reason);
  ++(level.totals.*reason);
  lane.counts.futile_wait.observe(to_seconds(now_ - job.arrived));

  count(lane, job.read_only, {.waiting = -1, .waiting_seats = -job.cost.width()});
  level.queues.remove(job);
  if (level.queues.empty()) backlog_.erase(level);
  job.state = Job::State::idle;
  const Duration wait = level.queues.expected_wait(*job.flow, level.load.executing);
  release_flow(job);
  retire_if_idle(level);
  return wait;
}

void Scheduler::Engine::release_flow(Job& job) {
  if (job.claimant != job.flow) flows_.release(*job.claimant);
  flows_.release(*job.flow);
}

void Scheduler::Engine::release(const Release& seats) {
  Level& level = *seats.lane->level;
  count(*seats.lane, seats.read_only, {.seats = -seats.seats});
  if (!level.spec.exempt) {
    pool_.edit(level.account, [&](Account& account) {
      (seats.held_back ? account.on_reserve : account.ordinary) -= seats.seats;
    });
  }
  retire_if_idle(level);
}

void Scheduler::Engine::settle(Changes& changes) {
  dispatch(changes, nullptr);
  preempt(changes);
}

void Scheduler::Engine::dispatch(Changes& changes, const Job* submitted) {
  while (!backlog_.empty()) {
    Job* job = start_next();
    if (job == nullptr) return;
    if (job != submitted) changes.push_back({job, Change::Kind::started});
  }
}

// Nobody overtakes a level's next job, and no level draws from the pool before the first in rank:
// seats pile up for a wide job instead of going to narrow ones for ever.
Job* Scheduler::Engine::start_next() {
  const bool contested = backlog_.front() != backlog_.back();
  Level* first = nullptr;
  std::int64_t first_needs = 0;
  for (Level* level = backlog_.front(); level != nullptr; level = LevelList::next(*level)) {
    const Account& account = level->account;
    const std::int64_t needs = least_for_next(*level);
    if (contested && needs <= pool_.own_room(account)) {
      return start(level->queues.next(), pool_.own_room(account), false);
    }
    if (!pool_.within_reach(account, needs)) continue;
    if (first == nullptr || account.rank(needs) < first->account.rank(first_needs)) {
      first = level;
      first_needs = needs;
    }
  }
  if (first == nullptr) return start_on_reserve(false);

  Job& job = first->queues.next();
  const std::int64_t room = pool_.room(first->account);
  if (first_needs <= room) return start(job, room, false);
  if (room > 0) ++job.lane->counts.no_accommodation;
  return start_on_reserve(first_needs <= first->account.under_nominal());
}

Job* Scheduler::Engine::start_on_reserve(bool owner_waits) {
  for (Level* level = backlog_.front(); level != nullptr; level = LevelList::next(*level)) {
    const Account& account = level->account;
    if (account.idle_reserve() == 0 || pool_.vacant(account) < 1) continue;
    if (owner_waits && account.held() >= account.limits.nominal) continue;
    if (Job* job = level->queues.next_seatless()) return start(*job, 1, true);
  }
  return nullptr;
}

Job* Scheduler::Engine::start(Job& job, std::int64_t room, bool held_back) {
  Level& level = *job.lane->level;
  count(*job.lane, job.read_only, {.waiting = -1, .waiting_seats = -job.cost.width()});
  job.held_back = held_back;
  level.queues.start(job, cut_to(job.cost, room));
  if (level.queues.empty()) backlog_.erase(level);
  pool_.edit(level.account, [&](Account& account) {
    (held_back ? account.on_reserve : account.ordinary) += job.cost.width();
  });
  job.lane->counts.wait.observe(to_seconds(now_ - job.arrived));
  run(job);
  return &job;
}

void Scheduler::Engine::run(Job& job) {
  Level& level = *job.lane->level;
  job.state = Job::State::running;
  job.started = now_;
  level.running.push_back(job);
  count(*job.lane, job.read_only, {.executing = 1, .seats = job.cost.width()});
  ++job.lane->counts.totals.dispatched;
  ++level.totals.dispatched;
}

void Scheduler::Engine::preempt(Changes& changes) {
  if (backlog_.empty() || preemptible_.empty()) return;
  for (std::int64_t missing = seats_to_reclaim(); missing > 0;) {
    Level* level = newest_borrower();
    if (level == nullptr) return;
    Job& job = *level->running.back();
    level->running.erase(job);
    level->preempted.push_back(job);
    level->preempted_seats += job.cost.width();
    missing -= job.cost.width();
    job.state = Job::State::preempted;
    changes.push_back({&job, Change::Kind::preempted});
  }
}

// What the waiters within their level's nominal lack, less the seats already on their way back.
std::int64_t Scheduler::Engine::seats_to_reclaim() const {
  bool owner_waits = false;
  std::int64_t draw = 0;
  for (Level* level = backlog_.front(); level != nullptr; level = LevelList::next(*level)) {
    const std::int64_t owed = level->account.under_nominal();
    if (least_for_next(*level) > owed) continue;
    owner_waits = true;
    draw += Pool::further_draw(level->account, std::min(owed, level->load.waiting_seats));
  }
  if (!owner_waits) return 0;
  std::int64_t missing = pool_.shortfall(draw);
  for (const Level* level : preemptible_) missing -= level->preempted_seats;
  return missing;
}

Level* Scheduler::Engine::newest_borrower() const {
  Level* newest = nullptr;
  for (Level* level : preemptible_) {
    const std::int64_t keeps = level->account.held() - level->preempted_seats;
    if (keeps <= level->account.limits.nominal || level->running.empty()) continue;
    if (newest == nullptr || level->running.back()->started > newest->running.back()->started) {
      newest = level;
    }
  }
  return newest;
}

}  // namespace fairgate::apf
