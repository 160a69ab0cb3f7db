// The counters of one Rule, by key. The owner makes every call under one lock.
//
// Only a counter that says nothing is ever forgotten: a drained bucket, no open request, a period
// that is over. So no flood of keys earns anyone a fresh allowance; past the bound, a new key gets
// no counter.
//
// A counter is one cache line in an open-addressed shard, so a look-up among millions is about one
// cache miss, and growing or sweeping holds the lock for one shard's worth of work.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ratelimit/key.hpp"
#include "ratelimit/rule.hpp"

namespace fairgate::ratelimit {

inline constexpr std::size_t default_max_keys = std::size_t{1} << 21U;

struct alignas(64) Counter {
  double used = 0;     // With what running requests have reserved.
  double settled = 0;  // Of a quota: the part that no refund can take back.
  // Of a bucket, when `used` was true. Of a shared quota, the store's time when `settled` was.
  Duration as_of{};
  Key key;
  std::uint32_t hash = 0;  // 0 in an empty place.
  Hour period : 31 = 0;    // The first hour of a quota's.
  bool changed : 1 = false;
};
static_assert(sizeof(Counter) == 64);

class Meter {
 public:
  static constexpr std::size_t shard_count = 256;

  // A random `seed` keeps callers from choosing collisions. The bound is divided among the shards.
  Meter(const Rule& rule, std::uint64_t seed, std::size_t max_keys = default_max_keys);

  [[nodiscard]] const Rule& rule() const { return rule_; }
  // The kind stays. A quota carries this period's use into the period of its new length.
  void set_rule(const Rule& rule, Moment now);

  // The key's counter, up to date, and valid until the next call. Null if it would be a new one
  // and there is no room, or its period is long over. `period` is 0 unless the rule is a quota.
  [[nodiscard]] Counter* find(std::string_view key, Hour period, Moment now);

  // Where `find` will most likely read for a key with no period. Empty while the table is small
  // enough to stay in the processor's cache.
  [[nodiscard]] std::span<const Counter> uncached_places(std::string_view key);

  // Has `take_changed` report the counter, which is not forgotten until then.
  void mark_changed(Counter& counter);
  [[nodiscard]] std::vector<Counter> take_changed();

  // Appends the counters of one shard that say something.
  void copy_shard(std::size_t shard, Moment now, std::vector<Counter>& out) const;
  [[nodiscard]] std::size_t size() const;

 private:
  struct Shard {
    std::vector<Counter> places;  // Never full.
    std::size_t count = 0;
    Instant next_sweep;  // Of a shard that is at its bound.

    // Where a search begins.
    [[nodiscard]] std::size_t home_of(std::uint32_t hash) const {
      return (hash * places.size()) >> 32U;
    }
    [[nodiscard]] Counter& place_of(std::uint32_t hash, std::string_view key, Hour period);
  };

  [[nodiscard]] std::pair<Shard&, std::uint32_t> locate(std::string_view key, Hour period);
  [[nodiscard]] bool make_room(Shard& shard, Moment now);
  void drain(Counter& counter, Instant now) const;
  [[nodiscard]] Hour oldest_period(Moment now) const;
  [[nodiscard]] bool says_something(const Counter& counter, Instant now, Hour oldest) const;

  Rule rule_;
  std::uint64_t seed_;
  std::size_t shard_bound_;
  std::array<Shard, shard_count> shards_;
  std::vector<std::pair<std::string, Hour>> changed_;
};

}  // namespace fairgate::ratelimit
