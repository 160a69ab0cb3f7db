// A configuration's RateLimits and EventRateLimit made ready for deciding. It is immutable, but for
// the counters and tallies that it shares with the Limits before and after it, by name. Its owner
// has one lock for all of those, and for every Bill's work on them.
#pragma once

#include <boost/container/small_vector.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "config/config.hpp"
#include "gateway/policy/call.hpp"
#include "gateway/policy/limits/events.hpp"
#include "ratelimit/meter.hpp"

namespace fairgate::policy {

struct Clocks {
  Instant steady;
  ratelimit::WallTime local;
  ratelimit::WallTime store;  // What global quotas go by.
};

// One thing that a RateLimit counts, such as its tokens of the day.
struct Measure {
  std::string limit;
  std::string_view field;  // `requests`, `tokens`, `concurrency`, `quota.requests`, `quota.tokens`.
  ratelimit::Rule rule;
  Duration max_wait{};
  bool shadow = false;
  bool of_tokens = false;
  bool global = false;
  bool durable = false;  // Its changes are collected for the disk.
  // Of a global measure, what this replica has last heard and has used since.
  std::shared_ptr<ratelimit::Meter> meter;

  std::string allows;       // As in "allows 10 requests every 1s for each user".
  std::string policy_name;  // In the RateLimit fields, with its quotes.
  std::string policy;       // Its item of RateLimit-Policy.

  [[nodiscard]] bool is(ratelimit::Rule::Kind kind) const { return rule.kind == kind; }
  [[nodiscard]] ratelimit::Moment moment(const Clocks& now) const {
    return {now.steady, global ? now.store : now.local};
  }
};

struct LimitTally {
  std::uint64_t refused = 0;
  std::uint64_t paced = 0;
  std::uint64_t shadowed = 0;  // Requests that it would have refused.
};

struct Limit {
  const config::RateLimit& settings;
  bool depends_on_model = false;
  bool matches_all = false;
  bool plain = false;  // It only counts: it is no shadow, and neither paces nor forbids.
  // What each call reads lies here, since every pointer that it follows may miss the cache.
  boost::container::small_vector<apf::Dimension, 1> per;
  boost::container::small_vector<std::shared_ptr<const Measure>, 1> measures;
  std::shared_ptr<LimitTally> tally;

  // One of its own, to keep past a reload.
  [[nodiscard]] const std::shared_ptr<const Measure>& share(const Measure& measure) const {
    return *std::ranges::find_if(measures, [&](const auto& own) { return own.get() == &measure; });
  }
};

class Limits {
 public:
  struct Options {
    std::uint64_t seed = 0;
    bool durable = false;  // Somebody calls `take_changed` on the quotas' meters.
    std::size_t max_keys = ratelimit::default_max_keys;
  };

  // It keeps a reference to `config`, and changes nothing in `previous`, which may be null.
  Limits(const config::Config& config, const Limits* previous, const Options& options);
  // Puts the rules in force in the counters that were taken over. Under the lock.
  void commit(const Clocks& now) const;

  [[nodiscard]] const std::vector<Limit>& all() const { return limits_; }
  [[nodiscard]] std::vector<std::shared_ptr<const Measure>> measures() const;  // Of them all.
  [[nodiscard]] const EventLimits& events() const { return events_; }
  [[nodiscard]] std::int32_t replicas() const { return replicas_; }

  // The limits that apply, in the configuration's order. Until the thread's next call.
  [[nodiscard]] const std::vector<const Limit*>& applying(const config::Backend& backend,
                                                          const Call& call) const;

 private:
  using Index = std::unordered_map<std::string_view, std::vector<const Limit*>>;

  std::vector<Limit> limits_;
  Index by_user_;
  Index by_group_;  // Those that name no user.
  std::vector<const Limit*> for_anyone_;
  EventLimits events_;
  std::int32_t replicas_;
};

}  // namespace fairgate::policy
