// One thread's counts of one backend's requests. That thread adds; a scrape on any thread reads.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "gateway/record/outcome.hpp"

namespace fairgate::record {

// With one writer it needs no locked instruction.
class Count {
 public:
  void add(std::uint64_t amount = 1) { value_.store(get() + amount, std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

struct alignas(64) Counters {
  std::array<Count, policy::reasons.size()> refusals;  // The gateway's own errors, by reason.
  std::array<Count, 600> replies;                      // The upstream's, by status.
  Count cut;                                           // Requests left without a whole reply.
  std::array<Count, policy::refuser_names.size()> upstream_refusals;

  void add(const Outcome& outcome) {
    if (outcome.refusal) {
      refusals[static_cast<std::size_t>(*outcome.refusal)].add();
    } else if (outcome.status != 0) {
      replies[static_cast<std::size_t>(outcome.status)].add();
    }
    if (const auto by = outcome.upstream_refuser) {
      upstream_refusals[static_cast<std::size_t>(*by)].add();
    }
    if (!outcome.cut.empty()) cut.add();
  }
};

}  // namespace fairgate::record
