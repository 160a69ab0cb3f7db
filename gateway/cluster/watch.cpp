#include "gateway/cluster/watch.hpp"

#include <utility>

namespace fairgate::cluster {
namespace {

using namespace std::chrono_literals;
using policy::Replay;

// A replay with no bookmark is over once less than a seat's worth of bytes comes in an interval.
constexpr Duration unmarked_interval = 100ms;
constexpr Duration marked_interval = 1s;  // With one, once nothing comes at all.
constexpr Duration longest_replay = 30s;

// Past either of these, the start of an event is passed on as it is.
constexpr std::size_t max_partial_bytes = std::size_t{4} << 20U;
constexpr Duration longest_partial = 500ms;

constexpr Duration shortest_empty_watch = 1100ms;

}  // namespace

Watch::Watch(net::Loop& loop, Listener& listener, Ledger& ledger, const policy::Call& call,
             const http::Head& reply)
    : loop_{loop},
      listener_{listener},
      ledger_{ledger},
      call_{call},
      framing_{reply},
      replay_{policy::replay_of(call)},
      began_{loop.now()},
      timer_{loop, [this] { replay_ != Replay::none ? check_pace() : listener_.on_watch_over(); }},
      partial_timer_{loop, [this] {
                       if (!listener_.is_behind()) return release_partial();
                       partial_timer_.expire_after(longest_partial);
                     }} {
  ledger_.count_watch(call_, +1);
  if (replay_ == Replay::marked && !framing_.is_readable()) replay_ = Replay::unmarked;
  if (replay_ == Replay::none) {
    listener_.on_replayed();
  } else {
    timer_.expire_after(replay_ == Replay::marked ? marked_interval : unmarked_interval);
  }
}

void Watch::on_data(std::string_view data) {
  const std::size_t whole = framing_.feed(data);
  if (whole > 0 && partial_.empty()) {
    pass_on(data.substr(0, whole));
  } else if (whole > 0) {
    partial_ += data.substr(0, whole);
    release_partial();
  }
  if (stopped_ || whole == data.size()) return;
  partial_ += data.substr(whole);
  partial_timer_.expire_after(longest_partial);
  if (partial_.size() > max_partial_bytes) release_partial();
}

void Watch::release_partial() {
  partial_timer_.cancel();
  if (!partial_.empty()) pass_on(std::exchange(partial_, {}));
}

void Watch::pass_on(std::string_view events) {
  bytes_ += events.size();
  if (replay_ == Replay::marked && policy::ends_replay(events)) {
    ledger_.learn(call_, bytes_, true, loop_.now());
    end_replay();
  }
  listener_.on_events(events);
}

void Watch::check_pace() {
  const bool marked = replay_ == Replay::marked;
  const std::uint64_t lately = bytes_ - std::exchange(bytes_at_check_, bytes_);
  const bool flows = lately >= (marked ? 1 : policy::CostBook::bytes_per_seat);
  if (flows && loop_.now() - began_ < longest_replay) {
    return timer_.expire_after(marked ? marked_interval : unmarked_interval);
  }
  ledger_.learn(call_, bytes_, false, loop_.now());
  end_replay();
}

void Watch::end_replay() {
  timer_.cancel();
  if (std::exchange(replay_, Replay::none) != Replay::none) listener_.on_replayed();
}

void Watch::finish(bool completed) {
  if (!completed) partial_.clear();
  release_partial();
  end_replay();
  const Instant earliest = began_ + shortest_empty_watch;
  if (bytes_ > 0 || loop_.now() >= earliest) return listener_.on_watch_over();
  timer_.expire_at(earliest);
}

void Watch::stop() {
  if (std::exchange(stopped_, true)) return;
  timer_.cancel();
  partial_timer_.cancel();
  std::string{}.swap(partial_);
  ledger_.count_watch(call_, -1);
}

}  // namespace fairgate::cluster
