// One worker's dealings with the store. All that a turn of its loop asks and settles goes in one
// script, which the store runs atomically and on its own clock; nothing waits for it but the
// askers.
//
// A connection holds a lease, which each batch renews. A failure ends both. The next connection
// learns which batches were applied, so that nothing spent is counted twice or not at all; holds
// anew what running requests hold; and writes back what was spent meanwhile. A batch that reaches
// the store after its askers have been answered without it does nothing.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "gateway/admission/books.hpp"
#include "gateway/policy/limits/bill.hpp"
#include "gateway/store/arrears.hpp"
#include "gateway/store/valkey.hpp"

namespace fairgate::store {

class Link {
 public:
  // It stops waiting by `withdraw`, or by being destroyed. What it was granted is then given back.
  class Asker : public net::ListHook<Asker> {
   public:
    void withdraw() { unlink(); }

   protected:
    ~Asker() = default;

   private:
    friend Link;
    [[nodiscard]] virtual policy::Bill& bill() = 0;
    // `used` is filled in. False gives back what the store has granted.
    virtual bool on_store_answer() = 0;
    virtual void on_store_away() = 0;

    Action action_ = Action::look;
    std::size_t group_ = 0;  // In its batch.
  };

  // One link of a process `restores` every quota that it knows to a store that has lost them.
  Link(net::Loop& loop, admission::Books& books, bool restores);
  Link(const Link&) = delete;
  ~Link();

  // `site` is null if there is no store.
  void configure(std::shared_ptr<Site> site, const policy::Limits& limits);

  // Whether to ask. If not, the failure policy applies at once.
  [[nodiscard]] bool is_available() const { return state_ != State::away; }
  // The failure policy, which this counts one more use of.
  [[nodiscard]] policy::Bill::Source fall_back();
  [[nodiscard]] std::optional<ratelimit::WallTime> store_time() const;

  // The asker hears one answer, in a later call.
  void ask(Asker& asker, Action action);
  // Tells the store, now or when it is back, of what was granted without it, and of the end.
  void record_grant(const policy::Bill& bill);
  void record_end(const policy::Bill& bill, std::optional<std::int64_t> tokens);

 private:
  enum class State : std::uint8_t { away, starting, ready };
  struct Group {
    Action action = Action::change;
    std::size_t size = 0;
  };
  struct Batch {
    std::int64_t number = 0;
    Instant sent;
    std::vector<Group> groups;  // The first is of changes.
    std::vector<Entry> entries;
    net::List<Asker, Asker> askers;
  };
  // An answer's entries, with what the store said was settled. If it lost its data just afterwards,
  // another worker may restore an older total first, so they are told to the next connection too.
  struct Heard {
    std::int64_t last_sent = 0;  // The answer to any later batch shows that nothing was lost.
    std::vector<Entry> entries;
  };

  void on_timer();
  void connect();
  void on_hello(std::string_view reply, Instant sent);
  void on_failure(std::string_view cause);
  void drop_connection();
  void catch_up(std::int64_t last_applied);
  [[nodiscard]] std::vector<Entry> totals_heard() const;
  void restore_some();

  void flush();
  void send_batch(std::vector<Entry> totals = {});
  void add_group(Batch& batch, Asker& asker);
  void on_reply(std::string_view reply);
  void learn(Batch& batch, Unpacker results, ratelimit::WallTime time);
  void answer(Asker* asker, Action action, std::span<const Entry> entries, Unpacker& results);
  [[nodiscard]] ratelimit::Moment moment() const;
  [[nodiscard]] ratelimit::Counter* local_counter(const CounterId& counter) const;

  net::Loop& loop_;
  admission::Books& books_;
  const bool restores_;
  const std::string worker_;  // Random.
  std::shared_ptr<Site> site_;
  std::int32_t replicas_ = 1;
  std::vector<std::shared_ptr<const policy::Measure>> quotas_;

  Valkey* connection_ = nullptr;
  State state_ = State::away;
  std::size_t failures_ = 0;  // In a row.
  std::int64_t generation_ = 0;
  std::int64_t batches_ = 0;
  std::string script_id_;
  std::optional<Duration> clock_offset_;  // The store's time less our steady time; never too low.

  net::List<Asker, Asker> waiting_;
  std::deque<Batch> unanswered_;  // After a failure, until it is known which were applied.
  std::deque<Heard> heard_;
  Arrears arrears_;
  std::size_t shards_to_restore_ = 0;  // Of all `quotas_`.
  std::string packed_;
  net::Deferred flusher_;
  net::Timer timer_;  // For the next attempt to connect, or to renew the lease.
};

}  // namespace fairgate::store
