#include "gateway/policy/seating.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/duration.hpp"
#include "gateway/policy/balance.hpp"
#include "gateway/policy/errors.hpp"

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;

Refusal crowded_out(Reason reason, std::string_view cause, Duration wait, const Backend& backend,
                    const Call& call) {
  return {reason,
          fmt::format("Too many requests: {} in priority level '{}' (flow schema '{}'). Keep fewer "
                      "requests open at once, and try again in {} s.",
                      cause, backend.level_of(call).name, backend.schema_of(call).name,
                      retry_after_seconds(wait)),
          wait};
}

}  // namespace

std::int32_t seats_of(const config::Backend& backend, std::int32_t replicas) {
  ServerLoad healthy;
  return divide_seats(backend.seats, replicas, std::vector(backend.servers.size(), &healthy));
}

Seating::Seating(config::Protocol protocol, std::uint64_t seed)
    : scheduler_{mode_of(protocol), seed} {}

Lanes Seating::configure(const config::Backend& backend, std::int32_t seats, Instant now,
                         apf::Changes& changes) {
  if (const auto& limits = backend.max_in_flight) {
    max_in_flight_.set_limits(limits->read_only, limits->mutating);
  }
  seats_ = seats;
  return scheduler_.configure(backend.schemas, backend.levels, seats, now, changes);
}

void Seating::set_seats(std::int32_t seats, Instant now, apf::Changes& changes) {
  if (std::exchange(seats_, seats) != seats) scheduler_.set_total_seats(seats, now, changes);
}

apf::Verdict Seating::enter(Stay& stay, const Call& call, const Lanes& lanes, Instant now,
                            apf::Changes& changes) {
  if (call.classification) {
    stay.request = &call.request;
    stay.distinguisher = call.flow;
    stay.cost = call.cost;
    return scheduler_.submit(stay, *lanes[call.classification->schema], now, changes);
  }
  stay.entry = max_in_flight_.enter(call.request);
  if (stay.entry != apf::MaxInFlight::Entry::refused) return {};
  return {apf::Verdict::Kind::concurrency_limit, 1s};
}

std::optional<Duration> Seating::give_up(Stay& stay, Instant now, apf::Changes& changes) {
  if (stay.state != apf::Job::State::waiting) return std::nullopt;
  return scheduler_.withdraw(stay, apf::Withdrawal::timed_out, now, changes);
}

void Seating::leave(Stay& stay, std::int64_t tokens, Instant now, apf::Changes& changes) {
  if (stay.entry) {
    max_in_flight_.leave(*stay.entry);
  } else if (stay.state == apf::Job::State::waiting) {
    scheduler_.withdraw(stay, apf::Withdrawal::left, now, changes);
  } else {
    scheduler_.finish(stay, tokens, now, changes);
  }
}

bool needs_seats(const Backend& backend, const Call& call) {
  return backend.settings.max_in_flight ? !call.long_running() : call.classification.has_value();
}

Refusal refusal_of(const apf::Verdict& verdict, const Backend& backend, const Call& call) {
  if (!call.classification) {
    return {Reason::concurrency_limit, "Too many requests are in flight. Try again in 1 s.",
            verdict.retry_after};
  }
  return verdict.kind == apf::Verdict::Kind::queue_full
             ? crowded_out(Reason::queue_full, "your queue is full", verdict.retry_after, backend,
                           call)
             : crowded_out(Reason::concurrency_limit, "no seat is free", verdict.retry_after,
                           backend, call);
}

Refusal waited_too_long(Duration expected_wait, const Backend& backend, const Call& call) {
  const std::string cause =
      "no seat came free within " + config::format_duration(backend.wait_limit(call));
  return crowded_out(Reason::time_out, cause, expected_wait, backend, call);
}

Refusal too_many_long_running() {
  return {Reason::concurrency_limit,
          "Too many exec, attach, log and proxy streams are open. Try again in 1 s.", 1s};
}

}  // namespace fairgate::policy
