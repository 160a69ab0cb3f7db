#include "gateway/policy/auto_seats.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace fairgate::policy {
namespace {

constexpr double first_guess = 16;
// The queue to aim at, as a part of what runs. It refills the batch while a reply travels.
constexpr double aimed_queue = 0.04;
// Some seats stay empty under any demand: those held back, and those too few for a wide request.
constexpr double pressed_use = 0.75;
// A quiet caller waits for a slot during a try, so tries are rare. The first rest is 2 seconds, as
// the queue may have been a passing one. Once a try finds the same room it is a minute, or five if
// the engine's cache will tell of a change.
constexpr int first_rest_readings = 8;
constexpr int later_rest_readings = 240;
constexpr int informed_rest_readings = 1200;
constexpr double aims_to_try = 4;                // A try makes a queue that chance would not.
constexpr int readings_of_a_lasting_queue = 12;  // However short it is.
constexpr double growth_worth_a_try = 1.2;

// How many requests like the running ones its cache holds, or 0 if it does not say.
double cache_room(const EngineLoad& engine) {
  return engine.cache_use > 0 ? engine.running / engine.cache_use : 0;
}

}  // namespace

AutoSeats::AutoSeats(std::optional<std::int32_t> slots, std::int32_t replicas)
    : most_{static_cast<double>(slots.value_or(max_seats))},
      replicas_{static_cast<double>(replicas)},
      seats_{std::ceil((slots ? most_ : first_guess) / replicas_)} {}

// One look at the engine, in seats.
struct AutoSeats::Reading {
  const EngineLoad& engine;
  const OwnLoad& own;
  double aim;       // Our part of the queue that keeps the engine full.
  double excess;    // Our seats in its queue beyond that.
  double standing;  // As much of the excess as was there at the last reading too.
  double room;      // The most that it has run lately.
  bool alone;       // Nobody else's requests compete with ours.
};

void AutoSeats::observe(const EngineLoad& engine, const OwnLoad& own) {
  const Reading reading = read(engine, own);
  const double last_stride = std::exchange(stride_, 0);
  // It has been restarted, perhaps with other flags.
  if (engine.served < std::exchange(last_served_, engine.served)) end_rest();
  const bool was_resting = rest_left_ > 0;
  if (was_resting && go_on_resting(reading)) return;
  if (!was_resting && is_just_past_full(reading)) {
    begin_rest(reading);
  } else {
    search(reading, last_stride);
  }
  seats_ = std::clamp(seats_, 1.0, most_);
}

AutoSeats::Reading AutoSeats::read(const EngineLoad& engine, const OwnLoad& own) {
  const double width = own.requests > 0 ? own.seats / own.requests : 1;
  const double aim = width * std::max(1.0, aimed_queue * engine.running) / replicas_;
  const double in_engine = std::max({engine.running + engine.waiting, own.requests, 1.0});
  const double excess = own.seats * engine.waiting / in_engine - aim;
  // A burst waits for its prompts to be read even in an empty engine; only a queue that stays
  // counts.
  const double standing = std::min(excess, std::exchange(last_excess_, excess));
  // Even in a full engine, some slots are between two requests at most readings.
  std::shift_right(recent_running_.begin(), recent_running_.end(), 1);
  recent_running_.front() = engine.running;
  const double room = width * std::ranges::max(recent_running_);
  const bool alone =
      engine.waiting == 0 || in_engine <= 1.1 * std::max(own.requests, seats_ / width);
  return {engine, own, aim, excess, standing, room, alone};
}

void AutoSeats::search(const Reading& reading, double last_stride) {
  const auto& [engine, own, aim, excess, standing, room, alone] = reading;
  if (standing > 0) {
    // Until enough requests have ended, the queue still shows what was already taken off.
    const double from = is_pressed(own) && own.seats <= seats() ? seats_ : own.seats;
    seats_ = std::clamp(from - standing, seats_ / 2, seats_);
  } else if (excess < 0 && is_pressed(own)) {
    // Gauges that miss most of our requests are stale, and no ground for a long stride.
    const bool has_room = engine.waiting == 0 && engine.running >= 0.75 * own.requests;
    if (has_room) stride_ = std::clamp(2 * last_stride, aim, std::max(aim, seats_ / 2));
    seats_ += has_room ? stride_ : -excess;
  }
}

// Gauges that miss many of our requests say nothing of the engine's room.
bool AutoSeats::is_just_past_full(const Reading& reading) const {
  const auto& [engine, own, aim, excess, standing, room, alone] = reading;
  const bool sees_all = engine.running + engine.waiting >= 0.75 * own.requests;
  return alone && sees_all && is_pressed(own) && own.seats > room && standing >= 0 &&
         excess <= aims_to_try * aim;
}

void AutoSeats::begin_rest(const Reading& reading) {
  const bool same_room =
      std::abs(reading.room - std::exchange(last_room_, reading.room)) <= reading.aim;
  const bool confirmed = same_room && reading.standing >= reading.aim;
  // What the cache promised in vain is no ground for another try.
  last_cache_room_ = std::max(same_room ? last_cache_room_ : 0, cache_room(reading.engine));
  queued_readings_ = 0;
  const int long_rest = last_cache_room_ > 0 ? informed_rest_readings : later_rest_readings;
  rest_left_ = confirmed ? long_rest : first_rest_readings;
  seats_ = std::min(seats_, reading.room);
}

// False if another gateway has come, or the engine's room has shrunk.
bool AutoSeats::go_on_resting(const Reading& reading) {
  queued_readings_ = reading.excess >= 0 ? queued_readings_ + 1 : 0;
  const bool has_shrunk =
      queued_readings_ >= readings_of_a_lasting_queue ||
      (reading.standing > reading.aim && reading.room < last_room_ - reading.aim);
  if (!reading.alone || has_shrunk) {
    end_rest();
    return false;
  }
  const bool may_have_grown = cache_room(reading.engine) > growth_worth_a_try * last_cache_room_;
  if (is_pressed(reading.own) && (--rest_left_ == 0 || may_have_grown)) begin_try(reading);
  return true;
}

void AutoSeats::begin_try(const Reading& reading) {
  end_rest();
  last_cache_room_ = std::max(last_cache_room_, cache_room(reading.engine));
  last_excess_ = aims_to_try * reading.aim;  // The queue is our doing, so one reading shows it.
  seats_ = std::min({most_, seats_ + last_excess_, 2 * seats_ + reading.aim});
}

std::int32_t AutoSeats::seats() const { return static_cast<std::int32_t>(std::lround(seats_)); }

bool AutoSeats::is_settling(const OwnLoad& own) const {
  return (is_pressed(own) && seats_ < most_) || last_excess_ > 0;
}

bool AutoSeats::is_pressed(const OwnLoad& own) const { return own.seats >= pressed_use * seats(); }

}  // namespace fairgate::policy
