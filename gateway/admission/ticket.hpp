// The one owner of all that a request takes in order to run, which it returns exactly once however
// the request ends. It stays with its request and on that request's thread: when another thread
// hands it seats, only the news travels, and seats whose news comes too late are returned as usual.
#pragma once

#include <atomic>

#include "gateway/admission/gate.hpp"

namespace fairgate::admission {

// The gateway-wide count of long-running requests that hold no seats.
using LongRunningCount = std::atomic<std::size_t>;

// What a backend's requests are admitted by, under one configuration.
struct Entrance {
  const policy::Backend& backend;
  std::shared_ptr<Gate> gate;
  policy::Lanes lanes;
  LongRunningCount& long_running;
  std::size_t max_long_running = 0;
};

class Ticket {
 public:
  class Holder {
   public:
    virtual void on_admitted() = 0;
    virtual void on_refused(const policy::Refusal& refusal) = 0;

   protected:
    ~Holder() = default;
  };

  Ticket(net::Loop& loop, Holder& holder);
  Ticket(const Ticket&) = delete;
  ~Ticket() { release(); }

  // The holder hears one answer, at once or later, unless the ticket is released first. Both
  // arguments outlive the ticket.
  void request(const Entrance& entrance, const policy::Call& call);
  void release_seats();
  void release();

  [[nodiscard]] Duration waited() const { return waited_; }
  [[nodiscard]] std::int32_t seats() const { return seats_; }  // Asked for, or once held.

 private:
  [[nodiscard]] bool count_long_running();  // False if it is one too many.
  void on_news(apf::Change::Kind news);
  void on_wait_over();
  void stop_waiting();

  net::Loop& loop_;
  Holder& holder_;
  const Entrance* entrance_ = nullptr;
  const policy::Call* call_ = nullptr;
  net::Mailbox mailbox_;
  net::Timer timer_;
  Visitor visitor_;
  Instant waiting_since_;
  Duration waited_{};
  std::int32_t seats_ = 0;
  bool in_gate_ = false;
  bool waiting_ = false;
  bool counted_long_running_ = false;
};

}  // namespace fairgate::admission
