// Who has one backend's seats, by APF or, with that off, by the two max-in-flight counts; and what
// a caller who gets none is told. The owner makes every call on a Seating under one lock.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "apf/max_in_flight.hpp"
#include "apf/scheduler.hpp"
#include "gateway/policy/policy.hpp"

namespace fairgate::policy {

// One call's claim on seats.
struct Stay : apf::Job {
  std::optional<apf::MaxInFlight::Entry> entry;
};

using Lanes = std::vector<apf::LaneHandle>;  // By schema.

[[nodiscard]] constexpr apf::Mode mode_of(config::Protocol protocol) {
  return protocol == config::Protocol::kubernetes ? apf::Mode::kubernetes : apf::Mode::inference;
}

// The seats of one replica. `seats: auto` starts from the figure for a server that reports none.
[[nodiscard]] std::int32_t seats_of(const config::Backend& backend, std::int32_t replicas);

class Seating {
 public:
  Seating(config::Protocol protocol, std::uint64_t seed);

  [[nodiscard]] Lanes configure(const config::Backend& backend, std::int32_t seats, Instant now,
                                apf::Changes& changes);
  void set_seats(std::int32_t seats, Instant now, apf::Changes& changes);

  // Unless it is refused, the stay must `leave`, or be withdrawn by `give_up`.
  [[nodiscard]] apf::Verdict enter(Stay& stay, const Call& call, const Lanes& lanes, Instant now,
                                   apf::Changes& changes);
  // Ends a wait that has lasted too long. Returns the flow's expected wait, or nothing if the stay
  // has been given its seats meanwhile.
  [[nodiscard]] std::optional<Duration> give_up(Stay& stay, Instant now, apf::Changes& changes);
  void leave(Stay& stay, std::int64_t tokens, Instant now, apf::Changes& changes);

  [[nodiscard]] apf::Scheduler& scheduler() { return scheduler_; }

 private:
  apf::Scheduler scheduler_;
  apf::MaxInFlight max_in_flight_;
  std::int32_t seats_ = 0;
};

// Whether the call has to pass a Seating at all.
[[nodiscard]] bool needs_seats(const Backend& backend, const Call& call);

[[nodiscard]] Refusal refusal_of(const apf::Verdict& verdict, const Backend& backend,
                                 const Call& call);
[[nodiscard]] Refusal waited_too_long(Duration expected_wait, const Backend& backend,
                                      const Call& call);
[[nodiscard]] Refusal too_many_long_running();

}  // namespace fairgate::policy
