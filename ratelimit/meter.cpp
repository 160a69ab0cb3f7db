#include "ratelimit/meter.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

namespace fairgate::ratelimit {

using namespace std::chrono_literals;

Meter::Meter(const Rule& rule, std::uint64_t seed, std::size_t max_keys)
    : rule_{rule}, seed_{seed}, shard_bound_{max_keys / shard_count} {}

void Meter::set_rule(const Rule& rule, Moment now) {
  const Hour old_period = span_of(rule_.period, now.wall).first;
  const Hour new_period = span_of(rule.period, now.wall).first;
  std::vector<Counter> carried;
  if (rule.per_second != rule_.per_second || new_period != old_period) {
    for (Shard& shard : shards_) {
      for (Counter& counter : shard.places) {
        drain(counter, now.steady);
        if (rule.kind == Rule::Kind::quota && counter.period == old_period) {
          carried.push_back(counter);
        }
      }
    }
  }
  rule_ = rule;
  for (const Counter& old : carried) {
    Counter* counter = find(old.key.text(), new_period, now);
    if (counter == nullptr) continue;
    counter->used = std::max(counter->used, old.used);
    counter->settled = std::max(counter->settled, old.settled);
  }
}

Counter* Meter::find(std::string_view key, Hour period, Moment now) {
  auto [shard, hash] = locate(key, period);
  Counter* counter = shard.places.empty() ? nullptr : &shard.place_of(hash, key, period);
  if (counter == nullptr || counter->hash == 0) [[unlikely]] {
    if (period < oldest_period(now) || !make_room(shard, now)) return nullptr;
    counter = &shard.place_of(hash, key, period);
    *counter = {.key = Key{key}, .hash = hash, .period = period & 0x3fffffff};
    ++shard.count;
  }
  drain(*counter, now.steady);
  return counter;
}

std::span<const Counter> Meter::uncached_places(std::string_view key) {
  constexpr std::size_t cached_bytes = std::size_t{8} << 20U;
  constexpr std::size_t usual_search = 4;
  if (shards_.front().places.size() * shard_count * sizeof(Counter) < cached_bytes) [[likely]]
    return {};
  const auto [shard, hash] = locate(key, 0);
  const auto rest = std::span{shard.places}.subspan(shard.home_of(hash));
  return rest.first(std::min(usual_search, rest.size()));
}

[[gnu::noinline]] void Meter::mark_changed(Counter& counter) {
  if (counter.changed) return;
  counter.changed = true;
  changed_.emplace_back(counter.key.text(), Hour{counter.period});
}

std::vector<Counter> Meter::take_changed() {
  std::vector<Counter> copies;
  copies.reserve(changed_.size());
  for (const auto& [key, period] : changed_) {
    auto [shard, hash] = locate(key, period);
    Counter& counter = shard.place_of(hash, key, period);
    counter.changed = false;
    copies.push_back(counter);
  }
  changed_.clear();
  return copies;
}

void Meter::copy_shard(std::size_t shard, Moment now, std::vector<Counter>& out) const {
  const Hour oldest = oldest_period(now);
  for (const Counter& counter : shards_[shard].places) {
    if (says_something(counter, now.steady, oldest)) drain(out.emplace_back(counter), now.steady);
  }
}

std::size_t Meter::size() const {
  std::size_t total = 0;
  for (const Shard& shard : shards_) total += shard.count;
  return total;
}

Counter& Meter::Shard::place_of(std::uint32_t hash, std::string_view key, Hour period) {
  for (std::size_t at = home_of(hash);; ++at) {
    if (at == places.size()) at = 0;
    Counter& place = places[at];
    if (place.hash == 0 ||
        (place.hash == hash && place.period == period && place.key.text() == key)) {
      return place;
    }
  }
}

std::pair<Meter::Shard&, std::uint32_t> Meter::locate(std::string_view key, Hour period) {
  const std::uint64_t hash =
      XXH3_64bits_withSeed(key.data(), key.size(), seed_ + static_cast<std::uint64_t>(period));
  return {shards_[hash % shard_count], static_cast<std::uint32_t>(hash >> 32U) | 1U};
}

// A shard is rebuilt, less what it can forget, at three quarters full, to be three fifths full.
[[gnu::noinline]] bool Meter::make_room(Shard& shard, Moment now) {
  const bool at_bound = shard.count >= shard_bound_;
  if (!at_bound && 4 * (shard.count + 1) <= 3 * shard.places.size()) return true;
  if (at_bound) {
    if (now.steady < shard.next_sweep) return false;
    shard.next_sweep = now.steady + 1s;
  }

  const Hour oldest = oldest_period(now);
  const auto is_kept = [&](const Counter& counter) {
    return counter.changed || says_something(counter, now.steady, oldest);
  };
  const auto kept = static_cast<std::size_t>(std::ranges::count_if(shard.places, is_kept));
  if (kept >= shard_bound_) return false;
  shard.count = kept;
  for (Counter& counter : std::exchange(shard.places, std::vector<Counter>(kept * 5 / 3 + 8))) {
    if (!is_kept(counter)) continue;
    Counter& place = shard.place_of(counter.hash, counter.key.text(), counter.period);
    place = std::move(counter);
  }
  return true;
}

void Meter::drain(Counter& counter, Instant now) const {
  if (rule_.kind != Rule::Kind::bucket) return;
  counter.used = rule_.drained(counter.used, now.time_since_epoch() - counter.as_of);
  counter.as_of = std::max(counter.as_of, now.time_since_epoch());
}

// A period is kept for an hour after its end, for requests that outlast it and a clock set back.
Hour Meter::oldest_period(Moment now) const {
  return rule_.kind == Rule::Kind::quota ? span_of(rule_.period, now.wall - 1h).first : 0;
}

bool Meter::says_something(const Counter& counter, Instant now, Hour oldest) const {
  return counter.period >= oldest &&
         rule_.drained(counter.used, now.time_since_epoch() - counter.as_of) > 0;
}

}  // namespace fairgate::ratelimit
