// One backend's CostBook behind its own short lock. It outlives reloads; any thread may use it.
#pragma once

#include <mutex>
#include <random>

#include "gateway/policy/kubernetes/costs.hpp"

namespace fairgate::cluster {

class Ledger {
 public:
  void price(policy::Call& call, Instant now) {
    if (!policy::has_variable_cost(call)) return;
    const std::lock_guard lock{lock_};
    call.cost = book_.price(call, now);
  }

  void learn(const policy::Call& call, std::uint64_t bytes, bool whole, Instant now) {
    const std::lock_guard lock{lock_};
    book_.learn(call, bytes, whole, now);
  }

  void count_watch(const policy::Call& call, int change) {
    const std::lock_guard lock{lock_};
    book_.count_watch(call, change);
  }

 private:
  std::mutex lock_;
  policy::CostBook book_{std::random_device{}()};
};

}  // namespace fairgate::cluster
