// One request's stay in a Scheduler.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "apf/intrusive.hpp"
#include "apf/request.hpp"
#include "apf/units.hpp"

namespace fairgate::apf {

struct Flow;
struct Lane;
struct Queue;

// What a request is expected to take. A Kubernetes level's `width_cap` is applied to it later.
struct Cost {
  std::int32_t initial_seats = 1;
  std::int32_t final_seats = 0;   // For a write's fan-out to its watchers.
  Duration additional_latency{};  // How long the seats stay taken after the request has finished.
  std::int64_t tokens = 0;        // Inference only: the estimate, which `finish` corrects.
  std::int32_t watchers = -1;     // Of a Kubernetes write, for the metrics; otherwise negative.

  [[nodiscard]] std::int32_t width() const { return std::max({1, initial_seats, final_seats}); }
};

// The caller owns a Job, and usually derives from it. From `submit` until it is idle again, the Job
// and what it points to must stay in place and unchanged, and be read only under the scheduler's
// lock. An idle Job may be submitted again.
struct Job {
  enum class State : std::uint8_t {
    idle,
    waiting,
    running,
    preempted,  // Still holds its seats, until `finish`.
  };

  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Set by the caller before `submit`.
  const Request* request = nullptr;
  std::string_view distinguisher;  // As the Classifier wrote it.
  Cost cost;                       // The scheduler cuts it down if it is too wide.

  // Set by the scheduler. The times outlast `finish`.
  State state = State::idle;
  bool held_back = false;  // Runs on a held-back seat.
  bool read_only = false;
  Instant arrived;
  Instant started;

  // Of use only to the scheduler.
  Lane* lane = nullptr;
  Flow* flow = nullptr;
  Flow* claimant = nullptr;
  Queue* queue = nullptr;
  double charged = 0;
  Links<Job> in_line;   // Among its party's waiters, or its level's running jobs.
  Links<Job> in_claim;  // Among its claimant's waiters.
};

using JobList = List<Job, &Job::in_line>;

}  // namespace fairgate::apf
