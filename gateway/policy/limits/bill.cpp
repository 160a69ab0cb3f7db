#include "gateway/policy/limits/bill.hpp"

#include <algorithm>

#include "gateway/policy/limits/match.hpp"
#include "gateway/policy/limits/words.hpp"

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;
using Kind = ratelimit::Rule::Kind;

constexpr Duration slot_poll_interval = 20ms;

ratelimit::Counter* counter_of(const Charge& charge, const Clocks& now) {
  return charge.measure.meter->find(charge.key, charge.period.first, charge.measure.moment(now));
}

void add(const Charge& charge, ratelimit::Counter& counter, double amount) {
  counter.used = std::max(0.0, counter.used + amount);
  if (charge.measure.durable) charge.measure.meter->mark_changed(counter);
}

bool is_unsettled(const Charge& charge, std::optional<std::int64_t> tokens) {
  return charge.final_amount(tokens) != charge.taken || charge.measure.is(Kind::quota);
}

[[gnu::noinline]] Ruling refuse(const Limit& limit, Refusal refusal) {
  ++limit.tally->refused;
  refusal.limit = limit.settings.name;
  return Ruling{std::move(refusal)};
}

}  // namespace

double Charge::final_amount(std::optional<std::int64_t> tokens) const {
  if (!tokens || measure.is(Kind::slots)) return 0;
  const bool passed_over = taken == 0 && measure.shadow;
  return measure.of_tokens && !passed_over ? static_cast<double>(*tokens) : taken;
}

Bill::Bill(const Order& order, Instant now)
    : cost_{order.backend.token_cost},
      call_{order.call},
      began_{now},
      replicas_{order.limits.replicas()} {
  const auto& [limits, applying, backend, call, knowledge] = order;
  const bool whole = knowledge == Knowledge::whole_request;
  const bool model_unknown = !whole && call.buffering == Buffering::whole &&
                             backend.protocol == config::Protocol::inference;
  std::size_t measures = 0;
  for (const Limit* limit : applying) measures += limit->measures.size();
  charges_.reserve(measures);
  for (const Limit* limit : applying) {
    if (model_unknown && limit->depends_on_model) continue;
    add_charges(*limit, whole && call.demand);
  }
  if (reserved_ == 0 && call.demand) ask_for_tokens(weigh(call.demand->reservation(), cost_));
}

void Bill::add_charges(const Limit& limit, bool with_tokens) {
  if (!limit.plain) [[unlikely]]
    watchful_.push_back(&limit);
  const auto plain = plain_key_of({limit.per.data(), limit.per.size()}, call_.request);
  const std::string_view key =
      plain ? *plain : keys_.emplace_front(key_of(limit.settings, call_.request));

  for (const auto& measure : limit.measures) {
    if (measure->of_tokens && !with_tokens) continue;
    charges_.emplace_back(limit, *measure, key);
    has_global_ |= measure->global;
    if (measure->of_tokens) reserved_ = 0;
  }
}

[[gnu::noinline]] void Bill::ask_for_tokens(std::int64_t tokens) {
  asked_ = tokens;
  for (Charge& charge : charges_) {
    const Measure& measure = charge.measure;
    if (!measure.of_tokens) continue;
    charge.amount = static_cast<double>(tokens);
    if (measure.is(Kind::bucket) && !running_) {
      charge.amount = std::min(charge.amount, measure.rule.size);
    }
  }
}

void Bill::ask_for_more(std::int64_t tokens) {
  needed_ = tokens - reserved_;
  const std::int64_t sequences = call_.demand ? call_.demand->sequences : 1;
  ask_for_tokens(needed_ + weigh({.output = unbounded_output_step * sequences}, cost_));
}

Ruling Bill::check(const Clocks& now, bool heard) {
  return judge(now, heard ? std::optional{Source::store} : std::nullopt);
}

Ruling Bill::take(const Clocks& now, Source source) {
  Ruling ruling = judge(now, source);
  if (ruling.kind != Ruling::Kind::granted) [[unlikely]]
    return ruling;
  if (!watchful_.empty()) [[unlikely]] {
    ruling.delay = pace();
    count_shadow_hits();
    watchful_ = std::vector<const Limit*>{};
  }
  for (Charge& charge : charges_) {
    const double amount = std::exchange(charge.amount, 0);
    charge.granted = charge.fits() || charge.counts_anyway() ? amount : 0;
    if (charge.granted == 0) continue;
    charge.taken += amount;
    if (charge.counter == nullptr) continue;
    // The local count of global slots is always of this replica's share, ready for an outage.
    const bool own_slots = charge.measure.global && charge.measure.is(Kind::slots);
    const double weighed = amount * (own_slots ? replicas_ : charge.weight);
    charge.counted += weighed;
    add(charge, *charge.counter, weighed);
  }
  reserved_ += std::exchange(asked_, 0);
  running_ = true;
  return ruling;
}

bool Bill::is_paid() const {
  return std::ranges::all_of(charges_, [](const Charge& charge) {
    return charge.measure.is(Kind::bucket) && !charge.measure.of_tokens;
  });
}

bool Bill::needs_settling(std::optional<std::int64_t> tokens) const {
  return running_ && std::ranges::any_of(charges_, [tokens](const Charge& charge) {
           return is_unsettled(charge, tokens);
         });
}

void Bill::settle(std::optional<std::int64_t> tokens, const Clocks& now) {
  if (!std::exchange(running_, false)) return;
  for (Charge& charge : charges_) {
    if (!tokens) charge.granted = 0;
    if (!is_unsettled(charge, tokens)) continue;
    const double final_amount = charge.final_amount(tokens);
    ratelimit::Counter* counter = counter_of(charge, now);
    if (counter == nullptr) continue;
    const double weight = charge.taken > 0 ? charge.counted / charge.taken : 1;
    add(charge, *counter, final_amount * weight - charge.counted);
    if (!charge.measure.global) counter->settled += final_amount;
  }
}

// True if there is room in all of them.
bool Bill::read_counters(const Clocks& now, std::optional<Source> source) {
  bool all_fit = true;
  for (Charge& charge : charges_) {
    const Measure& measure = charge.measure;
    if (running_ && !measure.of_tokens) continue;
    const bool heard = measure.global && source == Source::store;
    if (measure.is(Kind::quota) && !running_ && !heard) [[unlikely]] {
      charge.period = span_of(measure.rule.period, measure.moment(now).wall);
    }
    charge.weight = measure.global && source == Source::own_share ? replicas_ : 1;
    // A running stream goes into debt rather than wait for a bucket.
    const Duration patience = running_ ? Duration::max() : charge.measure.max_wait;
    charge.ceiling = measure.rule.ceiling(charge.amount * charge.weight, patience);

    ratelimit::Counter* counter = charge.counter = counter_of(charge, now);
    if (counter == nullptr) [[unlikely]] {
      charge.used = running_ ? 0 : Charge::no_room;
    } else if (!heard) {
      charge.used = measure.global && !source ? Charge::unknown : counter->used;
    } else if (!measure.is(Kind::slots) && charge.used != Charge::no_room) {
      counter->used = charge.used;
    }
    all_fit &= charge.fits();
  }
  return all_fit;
}

Ruling Bill::judge(const Clocks& now, std::optional<Source> source) {
  for (const Limit* limit : watchful_) [[unlikely]] {
    if (limit->settings.shadow) continue;
    if (Verdict refusal = forbid(*limit)) return refuse(*limit, std::move(*refusal));
  }
  if (read_counters(now, source) && source != Source::nobody) [[likely]]
    return Ruling{};
  return judge_shortfall(now, source);
}

// Of several limits that are short, the one with the longest wait refuses, so that the wait is
// true.
[[gnu::noinline]] Ruling Bill::judge_shortfall(const Clocks& now, std::optional<Source> source) {
  const Charge* worst = nullptr;
  Duration longest{};
  for (const Charge& charge : charges_) {
    const bool global = charge.measure.global;
    if (charge.measure.shadow || (running_ && !charge.measure.of_tokens)) continue;
    if (global && source == Source::nobody) return refuse(charge.limit, store_away(charge));
    if (charge.fits()) continue;
    const Duration wait = wait_for(charge, now).value_or(Duration::max());
    if (worst == nullptr || wait > longest) std::tie(worst, longest) = std::pair{&charge, wait};
  }
  if (worst == nullptr) return Ruling{};
  if (auto ruling = try_otherwise(*worst, now.steady)) return std::move(*ruling);
  return refuse(worst->limit, running_ ? stream_exhausted(*worst, now) : exhausted(*worst, now));
}

// What no amount of waiting would let through.
[[gnu::noinline]] Verdict Bill::forbid(const Limit& limit) const {
  const config::RateLimit& settings = limit.settings;
  if (settings.deny) return denied(settings, call_);
  if (!call_.demand) return std::nullopt;
  const std::int64_t input = call_.demand->input;
  if (settings.max_input_tokens && input > *settings.max_input_tokens) {
    return input_too_long(settings, input);
  }
  const std::int64_t weighed = weigh({.input = input}, cost_);
  if (settings.tokens && weighed > settings.tokens->burst) {
    return input_past_bucket(settings, weighed);
  }
  return std::nullopt;
}

// A stream may have the last of a quota, and a patient call may wait for a slot.
[[gnu::noinline]] std::optional<Ruling> Bill::try_otherwise(const Charge& short_of, Instant now) {
  if (running_) {
    const std::int64_t left =
        short_of.measure.rule.left(short_of.used) / static_cast<std::int64_t>(short_of.weight);
    if (left < needed_ || left >= asked_) return std::nullopt;
    ask_for_tokens(left);
    return Ruling{Ruling::Kind::ask_again};
  }
  Duration patience = slot_poll_interval;
  for (const Charge& charge : charges_) {
    if (charge.fits() || charge.measure.shadow) continue;
    if (!charge.measure.is(Kind::slots)) return std::nullopt;
    patience = std::min(patience, began_ + charge.measure.max_wait - now);
  }
  if (patience <= Duration{}) return std::nullopt;
  return Ruling{Ruling::Kind::ask_again, patience};
}

[[gnu::noinline]] Duration Bill::pace() {
  Duration longest{};
  LimitTally* slowest = nullptr;
  for (const Charge& charge : charges_) {
    const bool paces = charge.measure.max_wait > Duration{} && !charge.measure.shadow;
    if (!paces || !charge.measure.is(Kind::bucket)) continue;
    const Duration wait = charge.time_to_drain();
    if (wait > longest) std::tie(longest, slowest) = std::pair{wait, charge.limit.tally.get()};
  }
  if (slowest != nullptr) ++slowest->paced;
  return longest;
}

[[gnu::noinline]] void Bill::count_shadow_hits() {
  for (const Limit* limit : watchful_) {
    if (!limit->settings.shadow) continue;
    const auto is_short = [limit](const Charge& c) { return &c.limit == limit && !c.fits(); };
    if (forbid(*limit) || std::ranges::any_of(charges_, is_short)) ++limit->tally->shadowed;
  }
}

}  // namespace fairgate::policy
