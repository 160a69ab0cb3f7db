// One thread's event loop: readiness, timers, and work posted by other threads.
//
// A turn is: wait, dispatch readiness, fire timers, then run posts and deferred work until none is
// left. Objects are disposed of only after that, so no callback ever returns into a dead object.
//
// It sits on epoll itself because sockets must be registered once, edge-triggered. Asio's
// `async_wait` re-registers for every wait, which is two more system calls on a request of four.
//
// Everything but `post`, `stop` and `Mailbox::Address::send` belongs to the loop's own thread.
#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <boost/unordered/unordered_flat_map.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "apf/units.hpp"
#include "gateway/net/callback.hpp"
#include "gateway/net/descriptor.hpp"

struct epoll_event;

namespace fairgate::net {

class Loop;

using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;
template <class Tag = void>
using ListHook = boost::intrusive::list_base_hook<AutoUnlink, boost::intrusive::tag<Tag>>;
// A list that its members leave by themselves when they are destroyed.
template <class T, class Tag = void>
using List = boost::intrusive::list<T, boost::intrusive::base_hook<ListHook<Tag>>,
                                    boost::intrusive::constant_time_size<false>>;

// Calls back once at a deadline. Putting the deadline off or cancelling it only stores a value, so
// a connection's timer costs nothing per request.
class Timer
    : public boost::intrusive::set_base_hook<AutoUnlink, boost::intrusive::optimize_size<true>> {
 public:
  Timer(Loop& loop, Callback callback) : loop_{loop}, callback_{callback} {}
  void expire_at(Instant deadline);
  void expire_after(Duration delay);
  void cancel() { deadline_ = Instant::max(); }
  [[nodiscard]] Instant deadline() const { return deadline_; }
  friend bool operator<(const Timer& a, const Timer& b) { return a.filed_at_ < b.filed_at_; }

 private:
  friend Loop;
  Loop& loop_;
  Instant deadline_ = Instant::max();
  Instant filed_at_;  // While linked, never after the deadline.
  Callback callback_;
};

// Work for later in the loop's schedule. Asking again before it has run changes nothing.
class Deferred : public ListHook<> {
 public:
  Deferred(Loop& loop, Callback work) : loop_{loop}, work_{work} {}
  void before_writes();  // In this turn, ahead of all that asked for `this_turn`.
  void this_turn();
  void next_turn();  // After others' readiness has been served.

 private:
  friend Loop;
  Loop& loop_;
  Callback work_;
};

// Lets any thread wake an object that may be gone by the time the message arrives.
class Mailbox {
 public:
  struct Address {
    Loop* loop = nullptr;
    std::uint64_t id = 0;
    void send() const;
  };

  Mailbox(Loop& loop, Callback receiver);
  Mailbox(const Mailbox&) = delete;
  ~Mailbox() { close(); }

  [[nodiscard]] Address address() const { return address_; }
  // Call it in the turn in which the address is given out, if a message can come at all.
  void open();
  void close();

 private:
  friend Loop;
  Address address_;
  bool open_ = false;
  Callback receiver_;
};

// An object that owns itself. It lives until `dispose`, or until its loop stops.
class Resident : public ListHook<Resident> {
 public:
  // When the loop stops, connections are deleted last, since the others may hold their streams.
  enum class Role { user, connection };

  explicit Resident(Loop& loop, Role role = Role::user);
  Resident(const Resident&) = delete;
  virtual ~Resident() = default;
  [[nodiscard]] Loop& loop() const { return loop_; }

  // The process is stopping: take no new work, and wind down. It comes again and again.
  virtual void drain() {}

 protected:
  void dispose();  // Deletes the object at the end of this turn.

 private:
  Loop& loop_;
};

class Loop {
 public:
  class Watcher {
   public:
    // Comes just before `on_ready` when there is input and no hangup, to all of a turn's watchers
    // first. May read into the start of `room`, and returns how much. It calls nobody.
    virtual std::size_t read_early(std::span<char> /*room*/) { return 0; }
    virtual void on_ready(std::uint32_t epoll_events) = 0;

   protected:
    ~Watcher() = default;
  };

  Loop();
  ~Loop() { delete_residents(); }

  void run();
  void stop();
  void post(std::function<void()> work);
  void run_at(Instant when, std::function<void()> work);

  // Has the memory loaded for the work that is deferred `before_writes`. It may be freed meanwhile.
  // A load from a page that is new to the processor stalls it, and many together little longer.
  void preload(std::span<const std::byte> memory) { to_preload_.push_back(memory); }

  // The next turn begins no sooner than `period` after this one did, unless work is left over.
  void hold_next_turn(Duration period) { period_ = period; }

  // Reports each change of readiness until `unwatch`. False if the kernel refuses.
  [[nodiscard]] bool watch(const Descriptor& descriptor, Watcher& watcher);
  // Closing is not enough: a child process holds a copy of every descriptor until its exec.
  void unwatch(const Descriptor& descriptor);

  // The pointers are good for the rest of this turn.
  [[nodiscard]] std::vector<Resident*> residents();

  [[nodiscard]] Instant now() const { return now_; }                // As of the start of this turn.
  [[nodiscard]] std::chrono::system_clock::time_point wall_time();  // Read once in a turn.
  // Starts the turn's time anew, on a loop that has just blocked.
  void read_clock();
  [[nodiscard]] std::span<char> read_buffer() { return read_buffer_; }

 private:
  friend Timer;
  friend Deferred;
  friend Mailbox;
  friend Resident;

  [[nodiscard]] int wait_milliseconds() const;
  void dispatch(std::span<const epoll_event> events);
  void fire_timers();
  void run_posts();
  void finish_turn();
  void delete_residents();

  Descriptor epoll_;
  Descriptor doorbell_;
  Instant now_;
  Duration period_{};
  std::optional<std::chrono::system_clock::time_point> wall_time_;
  bool stopped_ = false;
  std::vector<char> read_buffer_;
  std::vector<char> early_buffer_;

  boost::intrusive::multiset<Timer, boost::intrusive::constant_time_size<false>> timers_;
  std::vector<std::span<const std::byte>> to_preload_;
  List<Deferred> before_writes_;
  List<Deferred> this_turn_;
  List<Deferred> next_turn_;
  List<Resident, Resident> residents_;
  List<Resident, Resident> disposed_;
  boost::unordered_flat_map<std::uint64_t, Mailbox*> mailboxes_;
  std::uint64_t mailboxes_made_ = 0;

  std::mutex posts_lock_;
  std::atomic<bool> has_posts_ = false;
  std::vector<std::function<void()>> posts_;
  std::vector<std::function<void()>> running_posts_;
};

}  // namespace fairgate::net
