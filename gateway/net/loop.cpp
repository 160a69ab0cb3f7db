#include "gateway/net/loop.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <thread>
#include <utility>

#include "gateway/net/prefetch.hpp"

namespace fairgate::net {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t read_buffer_bytes = std::size_t{128} * 1024;
constexpr std::size_t early_read_bytes = 4096;  // For each socket. Most heads and replies fit.
constexpr int events_per_turn = 256;

thread_local const Loop* running_loop = nullptr;

class Appointment final : public Resident {
 public:
  Appointment(Loop& loop, Instant when, std::function<void()> work)
      : Resident{loop}, work_{std::move(work)}, timer_{loop, [this] { keep(); }} {
    timer_.expire_at(when);
  }

 private:
  void keep() {
    dispose();
    work_();
  }

  std::function<void()> work_;
  Timer timer_;
};

}  // namespace

void Timer::expire_at(Instant deadline) {
  deadline_ = deadline;
  if (is_linked() && filed_at_ <= deadline) return;
  unlink();
  filed_at_ = deadline;
  loop_.timers_.insert(*this);
}

void Timer::expire_after(Duration delay) { expire_at(loop_.now() + delay); }

void Deferred::before_writes() {
  if (!is_linked()) loop_.before_writes_.push_back(*this);
}

void Deferred::this_turn() {
  if (!is_linked()) loop_.this_turn_.push_back(*this);
}

void Deferred::next_turn() {
  if (!is_linked()) loop_.next_turn_.push_back(*this);
}

Mailbox::Mailbox(Loop& loop, Callback receiver)
    : address_{&loop, ++loop.mailboxes_made_}, receiver_{receiver} {}

void Mailbox::open() {
  if (!std::exchange(open_, true)) address_.loop->mailboxes_.emplace(address_.id, this);
}

void Mailbox::close() {
  if (std::exchange(open_, false)) address_.loop->mailboxes_.erase(address_.id);
}

void Mailbox::Address::send() const {
  loop->post([to = id] {
    const auto found = running_loop->mailboxes_.find(to);
    if (found != running_loop->mailboxes_.end()) found->second->receiver_();
  });
}

Resident::Resident(Loop& loop, Role role) : loop_{loop} {
  loop.residents_.insert(role == Role::user ? loop.residents_.end() : loop.residents_.begin(),
                         *this);
}

void Resident::dispose() {
  ListHook<Resident>::unlink();
  loop_.disposed_.push_back(*this);
}

Loop::Loop()
    : epoll_{epoll_create1(EPOLL_CLOEXEC)},
      doorbell_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)},
      now_{std::chrono::steady_clock::now()},
      read_buffer_(read_buffer_bytes),
      early_buffer_(read_buffer_bytes) {
  // Edge-triggered, every ring is an event, so the counter never has to be read.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.ptr = nullptr}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, doorbell_.get(), &event) != 0) {
    throw std::system_error{errno, std::generic_category(), "cannot make an event loop"};
  }
}

void Loop::delete_residents() {
  while (!residents_.empty() || !disposed_.empty()) {
    delete &(residents_.empty() ? disposed_ : residents_).back();
  }
}

std::vector<Resident*> Loop::residents() {
  std::vector<Resident*> all;
  for (Resident& resident : residents_) all.push_back(&resident);
  return all;
}

bool Loop::watch(const Descriptor& descriptor, Watcher& watcher) {
  epoll_event event{.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, .data = {.ptr = &watcher}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor.get(), &event) == 0;
}

void Loop::unwatch(const Descriptor& descriptor) {
  if (descriptor) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, descriptor.get(), nullptr);
}

void Loop::post(std::function<void()> work) {
  bool first = false;
  {
    const std::lock_guard lock{posts_lock_};
    first = posts_.empty();
    posts_.push_back(std::move(work));
    has_posts_.store(true, std::memory_order_relaxed);
  }
  if (first && running_loop != this) eventfd_write(doorbell_.get(), 1);
}

void Loop::run_at(Instant when, std::function<void()> work) {
  new Appointment{*this, when, std::move(work)};
}

void Loop::stop() {
  post([this] { stopped_ = true; });
}

void Loop::run() {
  running_loop = this;
  prctl(PR_SET_TIMERSLACK, 1000);  // Nanoseconds. By default a sleep may overrun by 50 µs.
  std::array<epoll_event, events_per_turn> events{};
  while (!stopped_) {
    const int ready = epoll_wait(epoll_.get(), events.data(), events_per_turn, wait_milliseconds());
    read_clock();
    this_turn_.splice(this_turn_.end(), next_turn_);
    dispatch(std::span{events}.first(std::size_t(std::max(ready, 0))));
    fire_timers();
    finish_turn();
    if (const Duration period = std::exchange(period_, {}); period > 0s && next_turn_.empty()) {
      std::this_thread::sleep_until(now_ + period);
    }
  }
  delete_residents();
  running_loop = nullptr;
}

// A system call leaves the processor's caches and predictors cold. So the reads come together, and
// then the work on what was read, as the writes come together at the end of the turn.
void Loop::dispatch(std::span<const epoll_event> events) {
  std::span<char> room = early_buffer_;
  for (const epoll_event& event : events) {
    if (event.data.ptr == nullptr || (event.events & ~EPOLLOUT) != EPOLLIN) continue;
    if (room.size() < early_read_bytes) break;
    auto* watcher = static_cast<Watcher*>(event.data.ptr);
    room = room.subspan(watcher->read_early(room.first(early_read_bytes)));
  }
  for (const epoll_event& event : events) {
    if (event.data.ptr != nullptr) static_cast<Watcher*>(event.data.ptr)->on_ready(event.events);
  }
}

void Loop::read_clock() {
  now_ = std::chrono::steady_clock::now();
  wall_time_.reset();
}

std::chrono::system_clock::time_point Loop::wall_time() {
  if (!wall_time_) wall_time_ = std::chrono::system_clock::now();
  return *wall_time_;
}

int Loop::wait_milliseconds() const {
  if (!next_turn_.empty() || !this_turn_.empty() || !before_writes_.empty()) return 0;
  if (timers_.empty()) return -1;
  const Duration wait = std::clamp<Duration>(timers_.begin()->filed_at_ - now_, 0s, 1h);
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(wait).count());
}

void Loop::fire_timers() {
  while (!timers_.empty() && timers_.begin()->filed_at_ <= now_) {
    Timer& timer = *timers_.begin();
    timer.unlink();
    if (timer.deadline_ <= now_) {
      timer.cancel();
      timer.callback_();
    } else if (timer.deadline_ != Instant::max()) {
      timer.expire_at(timer.deadline_);
    }
  }
}

void Loop::run_posts() {
  {
    const std::lock_guard lock{posts_lock_};
    running_posts_.swap(posts_);
    has_posts_.store(false, std::memory_order_relaxed);
  }
  for (const auto& work : running_posts_) work();
  running_posts_.clear();
}

void Loop::finish_turn() {
  for (;;) {
    if (has_posts_.load(std::memory_order_relaxed)) run_posts();
    for (const auto memory : to_preload_) prefetch(memory.data(), memory.size());
    to_preload_.clear();
    if (List<Deferred>& due = before_writes_.empty() ? this_turn_ : before_writes_; !due.empty()) {
      Deferred& deferred = due.front();
      due.pop_front();
      deferred.work_();
    } else if (!disposed_.empty()) {
      delete &disposed_.front();
    } else if (!has_posts_.load(std::memory_order_relaxed)) {
      return;
    }
  }
}

}  // namespace fairgate::net
