#include "apf/scheduler.hpp"

#include "apf/engine.hpp"

namespace fairgate::apf {

Scheduler::Scheduler(Mode mode, std::uint64_t seed)
    : engine_{std::make_unique<Engine>(mode, seed)} {}

Scheduler::~Scheduler() = default;

std::vector<LaneHandle> Scheduler::configure(std::span<const FlowSchema> schemas,
                                             std::span<const PriorityLevel> levels,
                                             std::int32_t total_seats, Instant now,
                                             Changes& changes) {
  return engine_->configure(schemas, levels, total_seats, now, changes);
}

void Scheduler::set_total_seats(std::int32_t total_seats, Instant now, Changes& changes) {
  engine_->set_total_seats(total_seats, now, changes);
}

Verdict Scheduler::submit(Job& job, Lane& lane, Instant now, Changes& changes) {
  return engine_->submit(job, lane, now, changes);
}

void Scheduler::finish(Job& job, std::int64_t tokens, Instant now, Changes& changes) {
  engine_->finish(job, tokens, now, changes);
}

Duration Scheduler::withdraw(Job& job, Withdrawal why, Instant now, Changes& changes) {
  return engine_->withdraw(job, why, now, changes);
}

void Scheduler::advance(Instant now, Changes& changes) { engine_->advance(now, changes); }

std::optional<Instant> Scheduler::next_wake() const {
  const Instant wake = engine_->next_wake();
  return wake == Instant::max() ? std::nullopt : std::optional{wake};
}

Load Scheduler::load() const { return engine_->load(); }

Report Scheduler::report(Instant now) { return engine_->report(now); }

std::vector<LevelContents> Scheduler::contents(std::size_t max_requests) const {
  return engine_->contents(max_requests);
}

}  // namespace fairgate::apf
