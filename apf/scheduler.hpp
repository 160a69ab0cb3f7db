// One backend's seats, priority levels and queues: decides which request runs next.
//
// It has no lock and no clock. The owner makes every call under one lock and passes the time, which
// may step back a little between threads. Each submitted Job that is not refused leaves by exactly
// one call: `withdraw` while it waits, `finish` once it has started. Which of the two applies is
// for `Job::state` to say, under the lock, since another thread may just have started the job.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "apf/job.hpp"
#include "apf/objects.hpp"
#include "apf/report.hpp"
#include "apf/seats.hpp"
#include "apf/units.hpp"

namespace fairgate::apf {

// Where one schema's requests enter one level. It stays usable for as long as it is held, whatever
// is configured later, and may be dropped on any thread, without the lock.
using LaneHandle = std::shared_ptr<Lane>;

// What a call did to a job other than the one that it was given.
struct Change {
  enum class Kind {
    started,
    preempted,  // Its seat is wanted back: `finish` it soon, and submit it again if possible.
  };
  Job* job = nullptr;
  Kind kind = Kind::started;
};
using Changes = std::vector<Change>;  // Calls only append.

struct Verdict {
  enum class Kind { running, waiting, queue_full, concurrency_limit };
  Kind kind = Kind::running;
  Duration retry_after{};  // Of a refusal: the flow's own expected wait, at most 32 seconds.

  [[nodiscard]] bool refused() const { return kind != Kind::running && kind != Kind::waiting; }
};

enum class Withdrawal { timed_out, left };

class Scheduler {
 public:
  // `seed` keys the hash of the flow table; a random one keeps callers from choosing collisions.
  Scheduler(Mode mode, std::uint64_t seed);
  ~Scheduler();

  // Returns a lane for each schema, in order; null for a dangling one. Levels are known by name,
  // and a name is either always or never exempt. A level that is gone keeps its shares while it
  // has requests. Nothing is reclassified, and a lower limit only delays what waits.
  [[nodiscard]] std::vector<LaneHandle> configure(std::span<const FlowSchema> schemas,
                                                  std::span<const PriorityLevel> levels,
                                                  std::int32_t total_seats, Instant now,
                                                  Changes& changes);
  // Takes time in proportion to the number of levels.
  void set_total_seats(std::int32_t total_seats, Instant now, Changes& changes);

  [[nodiscard]] Verdict submit(Job& job, Lane& lane, Instant now, Changes& changes);
  // `tokens` is what an inference request really used; a Kubernetes one pays for its time.
  void finish(Job& job, std::int64_t tokens, Instant now, Changes& changes);
  // Returns the flow's own expected wait.
  Duration withdraw(Job& job, Withdrawal why, Instant now, Changes& changes);

  // Frees the seats whose time has come, as every call above does too.
  void advance(Instant now, Changes& changes);
  // When `advance` is next due. Any call may bring that forward; calling early is harmless.
  [[nodiscard]] std::optional<Instant> next_wake() const;

  // The requests of all levels that are not exempt.
  [[nodiscard]] Load load() const;
  [[nodiscard]] Report report(Instant now);
  // The levels by name, with at most `max_requests` rows of requests between them.
  [[nodiscard]] std::vector<LevelContents> contents(std::size_t max_requests) const;

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace fairgate::apf
