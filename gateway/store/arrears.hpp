// What one worker holds in the store, and what it has yet to tell the store. Changes to one counter
// merge, so an outage of any length takes an entry for each counter that was used.
#pragma once

#include <unordered_map>
#include <vector>

#include "gateway/store/scripts.hpp"

namespace fairgate::store {

class Arrears {
 public:
  // Past it, what is spent on a further counter is not written back.
  static constexpr std::size_t max_entries = 1'000'000;

  [[nodiscard]] bool empty() const { return untold_.empty(); }

  // The store has granted this, and so knows of it.
  void note_held(const CounterId& counter, double amount);
  void add(const CounterId& counter, double held, double spent);
  // Appends and forgets some of what is untold.
  void take(std::size_t most, std::vector<Entry>& out);

  // The lease is a new one, under which nothing is held yet.
  void hold_anew();
  // Lowers what is owed to each bucket to `undrained(counter)`.
  void cap_buckets(auto&& undrained) {
    for (auto& [counter, change] : untold_) {
      if (!counter.measure->is(ratelimit::Rule::Kind::bucket)) continue;
      change.spent = std::min(change.spent, undrained(counter));
    }
  }

 private:
  struct Change {
    double held = 0;
    double spent = 0;
  };

  std::unordered_map<CounterId, double, CounterId::Hash> held_;
  std::unordered_map<CounterId, Change, CounterId::Hash> untold_;
};

}  // namespace fairgate::store
