#include "apf/queue_set.hpp"

#include <algorithm>

namespace fairgate::apf {
namespace {

// What a request is assumed to take while nothing better is known; the apiserver's figure.
constexpr Duration guessed_duration = std::chrono::milliseconds{3};
constexpr Duration longest_expected_wait = std::chrono::seconds{32};
// What a second on an inference backend's seat counts for, where there are no tokens to count.
constexpr double tokens_per_seat_second = 100;

Duration guessed_work(const Cost& cost) {
  return cost.initial_seats * guessed_duration + cost.final_seats * cost.additional_latency;
}

void learn(double& typical, double sample) {
  typical = typical == 0 ? sample : typical + (sample - typical) / 8;
}

void widen(VirtualTimes::Range& range, double value) {
  range = {std::min(range.min, value), std::max(range.max, value)};
}

}  // namespace

void QueueSet::add(Job& job, std::string_view schema, const Queuing& queuing) {
  Flow& flow = *job.flow;
  if (flow.dealt_for != queuing) {
    flow.hand = deal(flow_hash(schema, job.distinguisher), queuing);
    flow.dealt_for = queuing;
  }
  const std::int32_t index = shortest_queue(flow.hand, queuing.hand_size);
  job.queue = &queues_.acquire(static_cast<std::uint64_t>(index));
  job.queue->index = index;
  count_waiter(job, 1);

  Party& party = party_of(job);
  if (!party.active()) ++active_parties_;
  if (party.waiters.empty()) {
    party.caught_up = party.settled <= clock_;
    party.settled = std::max(party.settled, clock_);
  }
  party.waiters.push_back(job);
  job.claimant->claim_waiters.push_back(job);
  reorder(job);
}

void QueueSet::remove(Job& job) {
  unlink(job);
  depart(job);
}

void QueueSet::start(Job& job, const Cost& cost) {
  unlink(job);
  job.cost = cost;
  Party& party = party_of(job);
  if (!job.held_back) advance_clock(party);

  const double known = job.flow->typical_seconds;
  job.charged = work(cost, known > 0 ? known : to_seconds(guessed_duration), cost.tokens);
  party.estimated += job.charged;
  ++party.running;
  ++job.flow->jobs_running;
  ++job.claimant->claim_running;
  job.queue->load += {.executing = 1, .seats = cost.width()};
  reorder(job);
}

void QueueSet::finish(Job& job, Duration took, std::int64_t tokens) {
  const double seconds = to_seconds(took);
  const double actual = work(job.cost, seconds, tokens);
  learn(job.flow->typical_seconds, seconds);
  learn(typical_seconds_, seconds);
  learn(typical_work_, actual);

  Party& party = party_of(job);
  party.settled += actual;
  // Starting again from zero keeps rounding errors from adding up.
  party.estimated = --party.running == 0 ? 0 : party.estimated - job.charged;
  --job.flow->jobs_running;
  --job.claimant->claim_running;
  job.queue->load += {.executing = -1, .seats = -job.cost.width()};
  depart(job);
}

Job* QueueSet::next_seatless() const {
  return seatless_.empty() ? nullptr : seatless_.top().item->claim_waiters.front();
}

Duration QueueSet::expected_wait(const Flow& flow, std::int64_t level_executing) const {
  const double each = flow.typical_seconds > 0 ? flow.typical_seconds : typical_seconds_;
  const double equal_share = static_cast<double>(std::max<std::int64_t>(level_executing, 1)) /
                             static_cast<double>(std::max<std::int64_t>(active_parties_, 1));
  const double at_once = std::max<double>(flow.jobs_running, equal_share);
  const double seconds = each * (flow.jobs_waiting + 1) / at_once;
  if (seconds == 0) return std::chrono::seconds{1};
  if (seconds >= to_seconds(longest_expected_wait)) return longest_expected_wait;
  return std::chrono::ceil<Duration>(std::chrono::duration<double>{seconds});
}

VirtualTimes QueueSet::virtual_times() const {
  VirtualTimes times{clock_, clock_at_dispatch_, dispatched_start_};
  const double start = empty() ? dispatched_start_ : ready_.top().key;
  const double settled = empty() ? dispatched_start_ : ready_.top().item->settled;
  times.next_start = {start, start};
  times.next_start_settled = {settled, settled};
  for (const auto& entry : ready_.entries()) {
    widen(times.next_start, entry.key);
    widen(times.next_start_settled, entry.item->settled);
  }
  return times;
}

std::vector<QueueRow> QueueSet::queue_rows() const {
  std::vector<QueueRow> rows;
  queues_.for_each([&](const Queue& queue) {
    rows.push_back({queue.index, queue.load, queue.waiting_initial_seats,
                    to_seconds(queue.waiting_work), queue.start()});
  });
  std::sort(rows.begin(), rows.end(), [](auto& a, auto& b) { return a.index < b.index; });
  return rows;
}

std::vector<const Job*> QueueSet::waiters(std::size_t at_most) const {
  std::vector<const Job*> jobs;
  for (const auto& entry : ready_.entries()) {
    for (Job* job = entry.item->waiters.front(); job != nullptr; job = JobList::next(*job)) {
      if (jobs.size() == at_most) return jobs;
      jobs.push_back(job);
    }
  }
  return jobs;
}

Party& QueueSet::party_of(const Job& job) const {
  if (mode_ == Mode::inference) return *job.flow;
  return *job.queue;
}

// The scan starts one card later for each arrival, which spreads a flow over its hand.
std::int32_t QueueSet::shortest_queue(const Hand& hand, std::int32_t hand_size) {
  const auto size = static_cast<std::uint32_t>(hand_size);
  std::uint32_t card = arrivals_++ % size;
  std::int32_t best = 0;
  Duration least = Duration::max();
  for (std::uint32_t seen = 0; seen < size && least > Duration::zero(); ++seen) {
    const Queue* queue = queues_.find(static_cast<std::uint64_t>(hand[card]));
    const Duration waiting = queue != nullptr ? queue->waiting_work : Duration::zero();
    if (waiting < least) {
      least = waiting;
      best = hand[card];
    }
    if (++card == size) card = 0;
  }
  return best;
}

// A metered request costs at least one token, so that it cannot be repeated for free. One that is
// not metered pays for its time.
double QueueSet::work(const Cost& cost, double seconds, std::int64_t tokens) const {
  const double seat_seconds =
      cost.initial_seats * seconds + cost.final_seats * to_seconds(cost.additional_latency);
  if (mode_ == Mode::kubernetes) return seat_seconds;
  if (cost.tokens == 0 && tokens == 0) return seat_seconds * tokens_per_seat_second;
  return static_cast<double>(std::max<std::int64_t>(tokens, 1));
}

void QueueSet::count_waiter(const Job& job, std::int64_t sign) {
  Queue& queue = *job.queue;
  queues_with_waiters_ -= queue.load.waiting > 0 ? 1 : 0;
  queue.load += {.waiting = sign, .waiting_seats = sign * job.cost.width()};
  queues_with_waiters_ += queue.load.waiting > 0 ? 1 : 0;
  queue.waiting_initial_seats += sign * job.cost.initial_seats;
  queue.waiting_work += sign * guessed_work(job.cost);
  job.flow->jobs_waiting += static_cast<std::int32_t>(sign);
}

void QueueSet::unlink(Job& job) {
  count_waiter(job, -1);
  party_of(job).waiters.erase(job);
  job.claimant->claim_waiters.erase(job);
}

// Serving a party that has just caught up also moves the clock by its share of a typical request.
// Otherwise an endless supply of new flows would hold the clock still and starve the old ones.
void QueueSet::advance_clock(Party& served) {
  if (served.caught_up) clock_ += typical_work_ / static_cast<double>(active_parties_);
  served.caught_up = false;
  clock_ = std::max(clock_, served.settled);
  clock_at_dispatch_ = clock_;
  dispatched_start_ = served.start();
}

// Restores the invariants for the job's party and claimant.
void QueueSet::reorder(const Job& job) {
  Party& party = party_of(job);
  if (party.waiters.empty()) {
    ready_.erase(party);
  } else {
    ready_.set(party, party.start());
  }

  Claim& claim = *job.claimant;
  const Job* first = claim.claim_waiters.front();
  if (claim.claim_running > 0 || first == nullptr || first->cost.width() > 1) {
    seatless_.erase(claim);
  } else {
    seatless_.set(claim, party_of(*first).start());
  }
}

void QueueSet::depart(const Job& job) {
  reorder(job);
  if (!party_of(job).active()) --active_parties_;
  queues_.release(*job.queue);
}

}  // namespace fairgate::apf
