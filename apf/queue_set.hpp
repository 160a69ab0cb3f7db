// One level's waiting requests, and the fair order between them.
//
// This is start-time fair queuing (Goyal, Vin and Cheng, 1996) between parties: queues for
// Kubernetes, flows for inference, where queues only bound how many may wait. A party's virtual
// start is the work that it has had, plus the estimates for what it has running; the waiting party
// with the least goes next. The virtual clock follows the settled work of the parties being served,
// and a party that begins to wait is brought up to it, so idleness earns no credit.
//
// Invariants: a party is in `ready_` exactly while it has waiters; a claimant is in `seatless_`
// exactly while it has nothing running and its first waiter wants one seat.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "apf/hand.hpp"
#include "apf/intrusive.hpp"
#include "apf/job.hpp"
#include "apf/report.hpp"
#include "apf/seats.hpp"
#include "apf/table.hpp"

namespace fairgate::apf {

struct Party {
  double settled = 0;
  double estimated = 0;
  JobList waiters;
  std::int32_t running = 0;
  HeapSlot in_ready;
  bool caught_up = false;  // Was brought up to the clock, and has not been served since.

  [[nodiscard]] double start() const { return settled + estimated; }
  [[nodiscard]] bool active() const { return running > 0 || !waiters.empty(); }
};

struct Queue : Party {
  std::int32_t index = 0;
  Load load;
  std::int64_t waiting_initial_seats = 0;
  Duration waiting_work{};
};

// The right to a held-back seat, which the flows of one anonymous address share.
struct Claim {
  List<Job, &Job::in_claim> claim_waiters;
  std::int32_t claim_running = 0;
  HeapSlot in_seatless;
};

struct Flow : Party, Claim {
  Queuing dealt_for{.queues = 0};
  Hand hand{};
  std::int32_t jobs_waiting = 0;
  std::int32_t jobs_running = 0;
  double typical_seconds = 0;  // Zero until a request has finished.
};

class QueueSet {
 public:
  explicit QueueSet(Mode mode) : mode_{mode} {}

  // The job's flow and claimant are already set; this chooses its queue.
  void add(Job& job, std::string_view schema, const Queuing& queuing);
  // Takes a waiting job out for good.
  void remove(Job& job);
  // Lets a waiting job run, cut down to `cost`.
  void start(Job& job, const Cost& cost);
  void finish(Job& job, Duration took, std::int64_t tokens);

  [[nodiscard]] bool empty() const { return ready_.empty(); }
  [[nodiscard]] Job& next() const { return *ready_.top().item->waiters.front(); }
  // Who should have a held-back seat; null if nobody may.
  [[nodiscard]] Job* next_seatless() const;
  // How long the flow's waiters, and one more, should take to start.
  [[nodiscard]] Duration expected_wait(const Flow& flow, std::int64_t level_executing) const;

  [[nodiscard]] std::int64_t queues_with_waiters() const { return queues_with_waiters_; }
  [[nodiscard]] VirtualTimes virtual_times() const;
  [[nodiscard]] std::vector<QueueRow> queue_rows() const;
  [[nodiscard]] std::vector<const Job*> waiters(std::size_t at_most) const;

 private:
  static constexpr std::size_t idle_queues_kept = 4096;

  [[nodiscard]] Party& party_of(const Job& job) const;
  [[nodiscard]] std::int32_t shortest_queue(const Hand& hand, std::int32_t hand_size);
  [[nodiscard]] double work(const Cost& cost, double seconds, std::int64_t tokens) const;
  void count_waiter(const Job& job, std::int64_t sign);
  void unlink(Job& job);
  void advance_clock(Party& served);
  void reorder(const Job& job);
  void depart(const Job& job);

  Mode mode_;
  Table<Queue> queues_{idle_queues_kept};
  Heap<Party, &Party::in_ready> ready_;
  Heap<Claim, &Claim::in_seatless> seatless_;
  std::uint32_t arrivals_ = 0;
  std::int64_t active_parties_ = 0;
  std::int64_t queues_with_waiters_ = 0;
  double clock_ = 0;
  double clock_at_dispatch_ = 0;
  double dispatched_start_ = 0;
  double typical_seconds_ = 0;
  double typical_work_ = 0;
};

}  // namespace fairgate::apf
