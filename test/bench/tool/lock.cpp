// Times the calls that a request makes under its backend's lock, one to enter and one to leave, and
// prints their mean sum in seconds. Taking and releasing the lock count; waiting for it does not.
//
// The calls go to two cores in turn, so that each finds the seats' memory in the other's cache, as
// it would among many workers. Naming one core twice gives the time that a lone worker sees.

#include <fmt/core.h>
#include <sched.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>

#include "config/load.hpp"
#include "gateway/policy/explanation.hpp"
#include "gateway/policy/seating.hpp"
#include "test/bench/tool/commands.hpp"

namespace fairgate::bench {
namespace {

// A call that takes longer had its thread preempted, and is left out.
constexpr Seconds longest_call{100e-6};

void move_to_core(std::size_t core) {
  cpu_set_t cores{};
  CPU_SET(core, &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) throw std::invalid_argument{"no such core"};
}

config::Config load_file(const std::string& path) {
  return config::load({.paths = {path}}).config.value();
}

// A fixed number of open requests. The oldest that runs leaves, and enters again as the next flow.
class Crowd {
 public:
  explicit Crowd(const Options& options)
      : policy_{load_file(options.text("file"))}, stays_(options.size("open")) {
    for (std::size_t flow = 0; flow < options.size("flows"); ++flow) {
      questions_.push_back(
          {"GET", options.text("target"), fmt::format("user-{}", flow), {options.text("group")}});
      if (!answers_.emplace_back(policy_, questions_.back()).call.classification) {
        throw std::invalid_argument{"no schema takes the request"};
      }
    }
    lanes_ = seating_.configure(backend_, policy::seats_of(backend_, 1), Clock::now(), changes_);
    for (policy::Stay& stay : stays_) enter(stay);
  }

  void step() {
    if (left_ != nullptr) return enter(*std::exchange(left_, nullptr));
    left_ = running_.front();
    running_.pop_front();
    under_lock([&](Instant now) { seating_.leave(*left_, 0, now, changes_); });
  }

  [[nodiscard]] Seconds held_per_request() const { return 2 * held_ / calls_; }

 private:
  void enter(policy::Stay& stay) {
    const policy::Call& call = answers_[entered_++ % answers_.size()].call;
    apf::Verdict verdict;
    under_lock([&](Instant now) { verdict = seating_.enter(stay, call, lanes_, now, changes_); });
    if (verdict.refused()) throw std::runtime_error{"a request was refused"};
    if (verdict.kind == apf::Verdict::Kind::running) running_.push_back(&stay);
  }

  // As admission::Gate does it. The first two readings of the clock tell what a reading costs.
  void under_lock(auto&& use) {
    const Instant now = Clock::now();
    const Instant start = Clock::now();
    {
      const std::lock_guard lock{lock_};
      use(now);
      alarm_ = std::min(alarm_, seating_.scheduler().next_wake().value_or(Instant::max()));
      for (const apf::Change& change : changes_) {
        running_.push_back(static_cast<policy::Stay*>(change.job));
      }
      changes_.clear();
    }
    const Instant end = Clock::now();
    if (end - now > longest_call) return;
    held_ += (end - start) - (start - now);
    ++calls_;
  }

  policy::Policy policy_;
  const config::Backend& backend_ = policy_.config().backends.front();
  std::deque<policy::Question> questions_;
  std::deque<policy::Answer> answers_;
  std::vector<policy::Stay> stays_;
  std::deque<policy::Stay*> running_;
  policy::Stay* left_ = nullptr;
  std::size_t entered_ = 0;
  Seconds held_{};
  std::size_t calls_ = 0;

  alignas(64) std::mutex lock_;
  policy::Seating seating_{backend_.protocol, 0};
  apf::Changes changes_;
  Instant alarm_ = Instant::max();
  alignas(64) policy::Lanes lanes_;
};

}  // namespace

void run_lock(const Options& options) {
  Crowd crowd{options};
  const std::size_t first = options.size("first_core");
  const std::size_t second = options.size("second_core");
  const auto end = Clock::now() + options.time("seconds");
  std::atomic<std::size_t> turn = first;
  const auto take_turns = [&](std::size_t core, std::size_t other) {
    move_to_core(core);
    while (Clock::now() < end) {
      if (turn != core) continue;
      crowd.step();
      turn = other;
    }
  };
  {
    std::jthread partner;
    if (second != first) partner = std::jthread{take_turns, second, first};
    take_turns(first, second);
  }
  fmt::print("{}\n", crowd.held_per_request().count());
}

}  // namespace fairgate::bench
