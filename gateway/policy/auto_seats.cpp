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
// Two seconds, as the queue may have been a passing one; thirty once a try finds the same room.
constexpr int first_rest_readings = 8;
constexpr int later_rest_readings = 120;
constexpr double aims_to_try = 4;  // A try makes a queue that chance would not.

}  // namespace

AutoSeats::AutoSeats(std::optional<std::int32_t> slots, std::int32_t replicas)
    : most_{static_cast<double>(slots.value_or(max_seats))},
      replicas_{static_cast<double>(replicas)},
      seats_{std::ceil((slots ? most_ : first_guess) / replicas_)} {}

void AutoSeats::observe(const EngineLoad& engine, const OwnLoad& own) {
  const double width = own.requests > 0 ? own.seats / own.requests : 1;
  const double aim = width * std::max(1.0, aimed_queue * engine.running) / replicas_;
  const double in_engine = std::max({engine.running + engine.waiting, own.requests, 1.0});
  const double excess = own.seats * engine.waiting / in_engine - aim;
  // A burst waits for its prompts to be read even in an empty engine; only a queue that stays
  // counts.
  const double standing = std::min(excess, std::exchange(last_excess_, excess));
  const double last_stride = std::exchange(stride_, 0);
  const bool alone = in_engine <= 1.1 * std::max(own.requests, seats_ / width);
  // Even in a full engine, some slots are between two requests at most readings.
  std::shift_right(recent_running_.begin(), recent_running_.end(), 1);
  recent_running_.front() = engine.running;
  const double room = width * std::ranges::max(recent_running_);

  if (rest_left_ > 0 && (alone || engine.waiting == 0) && standing <= aim) {
    const double to_try = seats_ + std::min(aims_to_try * aim, seats_ + aim);
    if (is_pressed(own) && --rest_left_ == 0) seats_ = std::min(most_, to_try);
    return;
  }
  const bool just_past_full = standing >= 0 && excess <= aims_to_try * aim && own.seats > room;
  if (std::exchange(rest_left_, 0) == 0 && alone && just_past_full && is_pressed(own)) {
    const bool same_room = std::abs(room - std::exchange(last_room_, room)) <= aim;
    rest_left_ = same_room && standing >= aim ? later_rest_readings : first_rest_readings;
    seats_ = std::min(seats_, room);
  } else if (standing > 0) {
    // Until enough requests have ended, the queue still shows what was already taken off.
    const double from = is_pressed(own) && own.seats <= seats() ? seats_ : own.seats;
    seats_ = std::clamp(from - standing, seats_ / 2, seats_);
  } else if (excess < 0 && is_pressed(own)) {
    // Gauges that miss most of our requests are stale, and no ground for a long stride.
    const bool has_room = engine.waiting == 0 && engine.running >= 0.75 * own.requests;
    if (has_room) stride_ = std::clamp(2 * last_stride, aim, std::max(aim, seats_ / 2));
    seats_ += has_room ? stride_ : -excess;
  }
  seats_ = std::clamp(seats_, 1.0, most_);
}

std::int32_t AutoSeats::seats() const { return static_cast<std::int32_t>(std::lround(seats_)); }

bool AutoSeats::is_settling(const OwnLoad& own) const {
  return is_pressed(own) || last_excess_ > 0;
}

bool AutoSeats::is_pressed(const OwnLoad& own) const { return own.seats >= pressed_use * seats(); }

}  // namespace fairgate::policy
