// The part of a Ticket that the RateLimits grant. It takes a Bill through the lock, the store and
// the waits that the Bill asks for, on the request's own thread.
#pragma once

#include <memory>

#include "gateway/admission/books.hpp"
#include "gateway/http/head.hpp"
#include "gateway/net/loop.hpp"
#include "gateway/policy/limits/bill.hpp"
#include "gateway/store/link.hpp"

namespace fairgate::admission {

class Allowance final : store::Link::Asker {
 public:
  class Owner {
   public:
    virtual void on_allowed() = 0;
    virtual void on_limited(const policy::Refusal& refusal) = 0;

   protected:
    ~Owner() = default;
  };

  Allowance(net::Loop& loop, Owner& owner, Books& books, store::Link& link,
            const policy::Bill::Order& order);

  // Takes nothing. The owner hears only of a refusal.
  void screen();
  // The owner hears one answer, at once or later.
  void request();
  // If the stream cannot have more, the owner hears so, but never during this call.
  void meter(std::int64_t tokens);
  // With no tokens, the call was never forwarded. The owner hears nothing more.
  void settle(std::optional<std::int64_t> tokens);

  [[nodiscard]] bool is_delayed() const { return delayed_ && stage_ < Stage::running; }
  [[nodiscard]] bool is_paid() const { return bill_.is_paid(); }
  void describe(http::Head& reply) const;

 private:
  enum class Stage : std::uint8_t { screening, asking, pacing, running, asking_more, settled };

  void ask();
  [[nodiscard]] policy::Ruling take_locally();
  [[nodiscard]] bool preload();  // False if there is no need.
  [[nodiscard]] policy::Bill& bill() override { return bill_; }
  bool on_store_answer() override;
  void on_store_away() override;
  void follow(const policy::Ruling& ruling);
  void wake_after(Duration delay);
  void on_wake();
  void run();
  [[nodiscard]] policy::Clocks clocks() const;

  net::Loop& loop_;
  Owner& owner_;
  Books& books_;
  store::Link& link_;
  policy::Bill bill_;
  net::Deferred soon_;
  std::unique_ptr<net::Timer> timer_;  // Few calls ever wait.
  policy::Clocks decided_;
  std::int64_t metered_ = 0;
  Stage stage_ = Stage::screening;
  bool preloaded_ = false;
  bool delayed_ = false;
};

}  // namespace fairgate::admission
