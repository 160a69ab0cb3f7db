// What one call owes the RateLimits that apply to it: reserved all or nothing before it queues,
// enlarged while it streams, and settled at its end. Every call that takes Clocks works on the
// counters, and is made under the limits' lock.
//
// With local limits alone the order is `take`, perhaps `ask_for_more` and `take` again, `settle`.
// With global ones, each `take` follows a `check` and the store's answer.
#pragma once

#include <boost/container/small_vector.hpp>

#include <algorithm>
#include <cstdint>
#include <forward_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gateway/policy/limits/limits.hpp"
#include "gateway/policy/refusal.hpp"

namespace fairgate::policy {

// The part of a bill that falls on one counter.
struct Charge {
  // Values of `used`: the key could get no counter, or the store has not been asked.
  static constexpr double no_room = std::numeric_limits<double>::infinity();
  static constexpr double unknown = -no_room;

  Charge(const Limit& owner, const Measure& counted_by, std::string_view counted_for)
      : limit{owner}, measure{counted_by}, key{counted_for} {}

  const Limit& limit;
  const Measure& measure;
  std::string_view key;
  ratelimit::Span period;  // Of a quota.

  ratelimit::Counter* counter = nullptr;  // As last read. Valid only until the unlock.

  double amount = 1;      // What is asked for now.
  double weight = 1;      // How many times that counts against `used`.
  double ceiling = 0;     // The most that may be in use for that to be granted.
  double used = unknown;  // What was in use before.
  double granted = 0;     // Of `amount`, by the last `take`. None after a refund.
  double taken = 0;       // All that has been granted.
  double counted = 0;     // What the local counter was charged for that.

  [[nodiscard]] bool fits() const { return used <= ceiling; }
  // How the counter stands once the call has had what it was granted.
  [[nodiscard]] double used_now() const { return used + granted * weight; }
  [[nodiscard]] std::int64_t left() const {
    const std::int64_t whole = measure.rule.left(used_now());
    return weight == 1 ? whole : whole / static_cast<std::int64_t>(weight);
  }
  // Zero if the period has ended since the call was counted in it.
  [[nodiscard]] Duration rest_of_period(const Clocks& now) const {
    return std::max<Duration>(ratelimit::start_of(period.end) - measure.moment(now).wall, {});
  }
  // Empty for a quota, whose period is not known before it is read.
  [[nodiscard]] std::span<const ratelimit::Counter> uncached_places() const {
    if (measure.is(ratelimit::Rule::Kind::quota)) return {};
    return measure.meter->uncached_places(key);
  }
  [[nodiscard]] Duration time_to_drain() const {
    return measure.rule.time_to_drain(used, measure.rule.ceiling(amount * weight));
  }
  // A shadow limit counts what is past it too, except in a bucket, which would never recover.
  [[nodiscard]] bool counts_anyway() const {
    return measure.shadow && !measure.is(ratelimit::Rule::Kind::bucket);
  }
  // What stays charged for a call that used so many tokens, or was never forwarded.
  [[nodiscard]] double final_amount(std::optional<std::int64_t> tokens) const;
};

struct Ruling {
  enum class Kind : std::uint8_t {
    granted,    // Go on after `delay`.
    ask_again,  // After `delay`. Nothing was taken.
    refused,
  };
  // Not an aggregate, whose every instance would first be filled with zeroes.
  explicit Ruling(Kind given = Kind::granted, Duration wait = {}) : kind{given}, delay{wait} {}
  explicit Ruling(Refusal reason) : kind{Kind::refused}, refusal{std::move(reason)} {}

  Kind kind;
  Duration delay{};
  Verdict refusal;
};

class Bill {
 public:
  enum class Knowledge : std::uint8_t { head, whole_request };
  // Who says how much of a global limit is in use.
  enum class Source : std::uint8_t {
    store,      // It has filled in `used`, and has taken its part if all fitted.
    own_share,  // This replica, which counts each use once for every replica.
    nobody,     // The call is refused.
  };

  // All but `applying` outlive the bill.
  struct Order {
    const Limits& limits;
    std::span<const Limit* const> applying;
    const config::Backend& backend;
    const Call& call;
    // From the head alone, a bill has only what the body cannot change.
    Knowledge knowledge = Knowledge::whole_request;
  };

  Bill(const Order& order, Instant now);
  Bill(const Bill&) = delete;

  [[nodiscard]] bool has_global() const { return has_global_; }
  [[nodiscard]] std::span<Charge> charges() { return {charges_.data(), charges_.size()}; }
  [[nodiscard]] std::span<const Charge> charges() const {
    return {charges_.data(), charges_.size()};
  }
  [[nodiscard]] const Call& call() const { return call_; }

  // Takes nothing. Global limits have a say only if the store has been `heard`.
  [[nodiscard]] Ruling check(const Clocks& now, bool heard = false);
  [[nodiscard]] Ruling take(const Clocks& now, Source source = Source::own_share);

  [[nodiscard]] bool covers(std::int64_t tokens) const { return tokens <= reserved_; }
  // Makes the next `take` be for a stream that has used so many tokens, and for some to come.
  void ask_for_more(std::int64_t tokens);
  // Whether a call that has been forwarded owes exactly what was taken, however it ends.
  [[nodiscard]] bool is_paid() const;
  // With no tokens, the call was never forwarded and costs nothing.
  [[nodiscard]] bool needs_settling(std::optional<std::int64_t> tokens) const;
  void settle(std::optional<std::int64_t> tokens, const Clocks& now);

 private:
  void add_charges(const Limit& limit, bool with_tokens);
  void ask_for_tokens(std::int64_t tokens);
  [[nodiscard]] bool read_counters(const Clocks& now, std::optional<Source> source);
  [[nodiscard]] Ruling judge(const Clocks& now, std::optional<Source> source);
  [[nodiscard]] Ruling judge_shortfall(const Clocks& now, std::optional<Source> source);
  [[nodiscard]] Verdict forbid(const Limit& limit) const;
  [[nodiscard]] std::optional<Ruling> try_otherwise(const Charge& short_of, Instant now);
  [[nodiscard]] Duration pace();
  void count_shadow_hits();

  std::vector<const Limit*> watchful_;   // Until it runs: the limits that are not plain.
  std::forward_list<std::string> keys_;  // Those that the call does not hold.
  boost::container::small_vector<Charge, 1> charges_;
  const config::TokenCost& cost_;
  const Call& call_;
  Instant began_;
  std::int32_t replicas_;
  std::int64_t reserved_ = INT64_MAX;  // Tokens. All there are, if no limit counts them.
  std::int64_t asked_ = 0;             // Tokens, beyond those.
  std::int64_t needed_ = 0;            // The part of those that a stream has used already.
  bool has_global_ = false;
  bool running_ = false;
};

}  // namespace fairgate::policy
