#include "gateway/drain.hpp"

#include <algorithm>
#include <csignal>

#include "config/duration.hpp"
#include "gateway/log.hpp"

namespace fairgate::gateway {
namespace {

using namespace std::chrono_literals;

constexpr Duration longest_notice = 5s;
constexpr Duration sweep_interval = 50ms;

std::int64_t count_lasting(const Snapshot& snapshot) {
  std::int64_t lasting = 0;
  for (const Backend& backend : snapshot.backends) {
    for (const auto& server : backend.state->fleet.report()) lasting += server.lasting;
  }
  return lasting;
}

}  // namespace

Drain::Drain(State& state, net::Loop& control, std::list<Worker>& workers,
             std::list<Listener>& listeners, const Reception& reception)
    : state_{state},
      control_{control},
      workers_{workers},
      listeners_{listeners},
      reception_{reception},
      notice_timer_{control, [this] { close_listeners(); }},
      sweep_timer_{control, [this] { sweep(); }} {}

void Drain::on_signal(int signal) {
  if (state_.lifecycle.stopping.exchange(true)) {
    log::info("stopping at once");
    return control_.stop();
  }
  const Duration timeout = state_.snapshot()->gateway().drain_timeout;
  deadline_ = control_.now() + timeout;
  log::info("stopping within {}; signal again to stop at once", config::format_duration(timeout));
  if (signal != SIGTERM || !is_balanced_to()) return close_listeners();
  notice_timer_.expire_after(std::min(longest_notice, timeout / 3));
}

// Something polls our readiness, and clients have been coming.
bool Drain::is_balanced_to() const {
  const Instant now = control_.now();
  return state_.lifecycle.readiness_asked_at.load() > now - 1min &&
         (state_.connections > 0 || reception_.last_arrival() > now - 10s);
}

void Drain::close_listeners() {
  state_.lifecycle.watch_pacer.begin(control_.now(), deadline_ - control_.now(),
                                     count_lasting(*state_.snapshot()));
  workers_.front().loop.post([this] {
    for (Listener& listener : listeners_) listener.close();
    control_.post([this] { sweep(); });
  });
}

void Drain::sweep() {
  const std::size_t open = state_.connections;
  if (open == 0) return control_.stop();
  if (control_.now() >= deadline_) {
    log::warning("drainTimeout is over; closing the {} connections that are left", open);
    return control_.stop();
  }
  for (Worker& worker : workers_) {
    worker.loop.post([&worker] {
      for (net::Resident* resident : worker.loop.residents()) resident->drain();
    });
  }
  sweep_timer_.expire_after(sweep_interval);
}

}  // namespace fairgate::gateway
