// One backend's Seating behind its one short lock. It outlives reloads; any thread may use it.
// Whoever a call gives seats to is told after the unlock, by a message to its own thread.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "gateway/net/loop.hpp"
#include "gateway/policy/seating.hpp"

namespace fairgate::admission {

// Every Stay in a Gate is one of these. Its mailbox hears when the Gate has changed its state.
struct Visitor : policy::Stay {
  net::Mailbox::Address mailbox;
};

class Gate : public std::enable_shared_from_this<Gate> {
 public:
  explicit Gate(config::Protocol protocol);

  // Runs `use(seating, now, changes)` under the lock, and returns what it does. `loop` is the
  // calling thread's.
  decltype(auto) with_seating(net::Loop& loop, auto&& use) {
    Turn turn{*this, loop};
    return use(seating_, loop.now(), changes_);
  }

 private:
  class Turn {
   public:
    Turn(Gate& gate, net::Loop& loop) : gate_{gate}, loop_{loop} { gate.lock_.lock(); }
    Turn(const Turn&) = delete;
    ~Turn() { gate_.unlock_and_notify(loop_); }

   private:
    Gate& gate_;
    net::Loop& loop_;
  };

  void unlock_and_notify(net::Loop& loop);
  void advance(net::Loop& loop, Instant due);

  std::mutex lock_;
  policy::Seating seating_;
  apf::Changes changes_;
  Instant alarm_ = Instant::max();  // The earliest time at which some loop will call `advance`.
};

}  // namespace fairgate::admission
