// `seats: auto` for one engine: the concurrency that keeps it full and its own queue near empty.
//
// The rule is that of FAST TCP (Wei, Jin, Low and Hegde, 2006), with requests for packets. A
// gateway aims to have a small, fixed number of its own requests waiting inside the engine. That
// queue is first come, first served, so each gateway's part of it is its part of the engine:
// gateways that aim at the same number settle on equal parts, without knowing of each other.
//
// A quiet caller waits behind even that short queue. So a gateway that has the engine to itself
// rests at what the engine runs, and only now and then tries for a moment whether more would fit,
// as BBR does (Cardwell and others, 2016).
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace fairgate::policy {

// The requests in an engine, whoever sent them.
struct EngineLoad {
  double running = 0;
  double waiting = 0;
  double cache_use = 0;  // The part of its KV cache that they fill, if it says.
  double served = 0;     // Since it started.
};

// What this gateway has open on it.
struct OwnLoad {
  double requests = 0;
  double seats = 0;
};

class AutoSeats {
 public:
  static constexpr std::int32_t max_seats = 16384;

  // `slots` is the most that the engine runs at once, if it says.
  AutoSeats(std::optional<std::int32_t> slots, std::int32_t replicas);

  void observe(const EngineLoad& engine, const OwnLoad& own);
  void end_rest() { rest_left_ = 0; }

  [[nodiscard]] std::int32_t seats() const;
  // Whether the next reading may well change the seats.
  [[nodiscard]] bool is_settling(const OwnLoad& own) const;

 private:
  struct Reading;

  [[nodiscard]] Reading read(const EngineLoad& engine, const OwnLoad& own);
  void search(const Reading& reading, double last_stride);
  [[nodiscard]] bool is_just_past_full(const Reading& reading) const;
  void begin_rest(const Reading& reading);
  [[nodiscard]] bool go_on_resting(const Reading& reading);
  void begin_try(const Reading& reading);
  [[nodiscard]] bool is_pressed(const OwnLoad& own) const;

  double most_;
  double replicas_;
  double seats_;
  double stride_ = 0;       // The last increase, while the engine's queue stays empty.
  double last_excess_ = 0;  // Our seats in its queue beyond the aim, at the last reading.
  std::array<double, 4> recent_running_{};
  double last_room_ = 0;  // At the last rest, as is the next.
  double last_cache_room_ = 0;
  double last_served_ = 0;
  int queued_readings_ = 0;  // In a row, that showed as much as the aim waiting.
  int rest_left_ = 0;        // In readings under pressure.
};

}  // namespace fairgate::policy
