// The one owner of all that a request takes in order to run, which it returns exactly once however
// the request ends: first what its limits allow, then seats. A request that is never forwarded is
// charged to no limit.
//
// It stays with its request and on that request's thread: when another thread hands it seats, only
// the news travels, and seats whose news comes too late are returned as usual.
#pragma once

#include <atomic>
#include <memory>

#include "gateway/admission/allowance.hpp"
#include "gateway/admission/gate.hpp"
#include "gateway/http/head.hpp"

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
  const policy::Limits& limits;
  Books& books;
};

class Ticket : Allowance::Owner {
 public:
  class Holder {
   public:
    virtual void on_admitted() = 0;
    // It may come after `on_admitted` too, when a stream has exhausted a quota.
    virtual void on_refused(const policy::Refusal& refusal) = 0;
    // The seats are wanted back. They are held until `requeue` or `release`.
    virtual void on_preempted() {}

   protected:
    ~Holder() = default;
  };

  Ticket(net::Loop& loop, store::Link& link, Holder& holder);
  Ticket(const Ticket&) = delete;
  ~Ticket() { release(); }

  // Before a body is read: the holder hears, at once or later, of a refusal that the head alone
  // settles. It has the call buffered whole if a limit reads the body.
  void screen(const Entrance& entrance, policy::Call& call);
  // The holder hears one answer, at once or later, unless the ticket is released first. The
  // entrance and the call outlive the ticket.
  void request(const Entrance& entrance, const policy::Call& call, std::string_view body);

  // All the tokens used so far, which is what the request pays. `meter` reserves more for a stream
  // that goes on, and `report` is for a total that will not grow. Neither calls the holder back.
  void meter(const policy::Tokens& so_far);
  void report(const policy::Tokens& total);
  // No server has seen the request after all, so it costs nothing.
  void waive();
  // Gives the seats back at no cost and queues again, with the reservation that it has. The holder
  // hears a new answer.
  void requeue();

  void release_seats();
  void release();

  // Adds to the final reply the fields that say what is left of the limits. A request that has not
  // been forwarded by then is refunded first.
  void describe_limits(http::Head& reply);
  // Once a reply has been described: frees the limits, if nothing can change what they charge.
  void forget_paid_limits();
  // What it holds has left the processor's cache by the time a reply comes.
  void prefetch() const;
  // For seats or for its turn under a limit, and not just for a decision.
  [[nodiscard]] bool is_waiting() const {
    return waiting_ || (allowance_ && allowance_->is_delayed());
  }
  [[nodiscard]] Duration waited() const { return waited_; }
  [[nodiscard]] std::int32_t seats() const { return seats_; }  // Asked for, or once held.
  [[nodiscard]] const policy::Tokens& tokens() const { return tokens_; }

 private:
  [[nodiscard]] bool open_allowance(policy::Bill::Knowledge knowledge);
  [[nodiscard]] policy::Verdict limit_event(std::string_view body) const;
  void on_allowed() override;
  void on_limited(const policy::Refusal& refusal) override;
  [[nodiscard]] bool count_long_running();  // False if it is one too many.
  void request_seats();
  void admit();
  void on_news();
  void on_wait_over();
  void stop_waiting();
  [[nodiscard]] bool is_preemptible() const;
  [[nodiscard]] std::int64_t weighed_tokens() const;

  net::Loop& loop_;
  store::Link& link_;
  Holder& holder_;
  const Entrance* entrance_ = nullptr;
  const policy::Call* call_ = nullptr;
  std::unique_ptr<Allowance> allowance_;  // Null unless a RateLimit applies.
  net::Mailbox mailbox_;
  net::Timer timer_;
  Visitor visitor_;
  policy::Tokens tokens_;
  Instant waiting_since_;
  Duration waited_{};
  std::int32_t seats_ = 0;
  bool in_gate_ = false;
  bool waiting_ = false;
  bool forwarded_ = false;
  bool counted_long_running_ = false;
};

}  // namespace fairgate::admission
