// The Scheduler's rules one by one, and its invariants under random traffic and reconfiguration.
#include <algorithm>

#include "apf/max_in_flight.hpp"
#include "apf/table.hpp"
#include "test/apf/default_levels.hpp"
#include "test/apf/simulation.hpp"
#include "test/support/catch.hpp"

namespace fairgate::apf::test {
namespace {

using Kind = Verdict::Kind;

PriorityLevel preemptible_level(std::string name, std::int32_t shares) {
  PriorityLevel level = queue_level(std::move(name), shares);
  level.preemptible = true;
  return level;
}

TEST_CASE("a burst into the idle workload-low gets its own seats and all lendable ones at once") {
  Simulation sim{Mode::kubernetes, default_levels(), 600};
  CHECK(sim.add({.level = "workload-low"}, 500).running == 24 + 344);
  CHECK(sim.add({.level = "leader-election"}, 30).running == 25);
  CHECK(sim.add({.level = "exempt"}, 1000).running == 1000);
  CHECK(sim.add({.level = "system"}, 60).running == 50);
}

TEST_CASE("a flow is refused after as many open requests as open_requests_per_flow says") {
  const PriorityLevel level =
      GENERATE(queue_level("main", 1, 0, {10'000'000, 2, 7}), PriorityLevel{.name = "main"});
  Simulation sim{Mode::kubernetes, {level}, 5};
  Client& client = sim.add({});
  std::int64_t accepted = 0;
  while (accepted < 100 && !sim.send(client).refused()) ++accepted;
  CHECK(accepted == open_requests_per_flow(level, 5));
  CHECK(sim.send(client).kind == (level.queuing ? Kind::queue_full : Kind::concurrency_limit));
  CHECK(sim.scheduler.contents(0).at(0).queues.size() <= 2);
}

TEST_CASE("a level with no seats that may not borrow admits nothing") {
  PriorityLevel jail{.name = "jail", .shares = 0, .borrowing_limit_percent = 0};
  jail.queuing = GENERATE(std::optional<Queuing>{}, std::optional{Queuing{}});
  Simulation sim{GENERATE(Mode::kubernetes, Mode::inference), {jail, queue_level("main", 1)}, 10};
  CHECK(sim.send(sim.add({.level = "jail"})).kind ==
        (jail.queuing ? Kind::waiting : Kind::concurrency_limit));
  CHECK(sim.add({}, 10).running == 10);
}

TEST_CASE("a Reject level gets back the seats that it has lent, and lends them again later") {
  Simulation sim{Mode::kubernetes,
                 {{.name = "strict", .shares = 1, .lendable_percent = 100}, queue_level("main", 1)},
                 8};
  const Client& borrower = sim.add({.pause = 0ms}, 50);
  Client& owner = sim.add({.level = "strict"});
  CHECK(sim.send(owner).refused());
  sim.run_for(100ms);
  CHECK(sim.send(owner).kind == Kind::running);
  sim.run_for(2s);
  CHECK(borrower.running == 8);
}

TEST_CASE("a wide request is not overtaken, and one too wide is cut to fit") {
  Simulation sim{Mode::inference, {queue_level("main", 1)}, 8};
  Client& narrow = sim.add({.flow = "narrow", .pause = 0ms}, 20);
  Client& wide = sim.add({.flow = "wide", .cost = {.initial_seats = 50}, .service = 10s}, 1);
  sim.run_for(100ms);
  CHECK(wide.running == 1);
  CHECK(narrow.running == 0);
  CHECK(sim.scheduler.load().seats == 8);
}

TEST_CASE("a write keeps its seats for its additional latency, stretched where they are capped") {
  Simulation sim{Mode::kubernetes, default_levels(), 600};
  const Cost cost{.final_seats = 10, .additional_latency = 8s};
  sim.add({.level = "global-default", .cost = cost, .service = 0ms}, 1);
  const Instant start = sim.now;
  sim.run_for(9999ms);
  CHECK(sim.scheduler.load() == Load{.seats = 8});
  CHECK(sim.scheduler.next_wake() == start + 10s);
  sim.run_for(1ms);
  CHECK(sim.scheduler.load() == Load{});
  CHECK_FALSE(sim.scheduler.next_wake());
}

TEST_CASE("the expected wait is the flow's own") {
  Simulation sim{Mode::kubernetes, {queue_level("main", 1, 0, {64, 1, 40})}, 4};
  Client& flood = sim.add({.flow = "flood", .service = 1s, .pause = 0ms}, 44);
  sim.run_for(20s);
  const Verdict refusal = sim.send(flood);
  REQUIRE(refusal.refused());
  CHECK(to_seconds(refusal.retry_after) == Approx(10).epsilon(0.3));

  sim.add({.flow = "quiet"}, 1);
  Changes changes;
  CHECK(sim.scheduler.withdraw(sim.calls.back(), Withdrawal::timed_out, sim.now, changes) < 1s);
  CHECK(sim.level("main").totals.timed_out == 1);
}

TEST_CASE("only as many borrowed seats are preempted as their owner needs, newest first") {
  Simulation sim{Mode::inference, {queue_level("main", 3), preemptible_level("batch", 1)}, 8};
  for (int i = 0; i < 8; ++i) {
    sim.add({.level = "batch", .service = 1h}, 1);
    sim.run_for(1ms);
  }
  const auto preemptions = [&] {
    std::string counts;
    for (std::size_t i = 0; i < 8; ++i) counts += std::to_string(sim.clients[i].preempted);
    return counts;
  };
  Client& owner = sim.add({.service = 1h}, 2);
  CHECK(preemptions() == "00000011");
  sim.run_for(1s);
  CHECK(owner.running == 2);
  for (int i = 0; i < 20; ++i) sim.send(owner);
  sim.run_for(1s);
  CHECK(preemptions() == "00111111");
  CHECK(owner.running == 6);
}

TEST_CASE("nothing is preempted on a Kubernetes backend") {
  Simulation sim{Mode::kubernetes, {queue_level("main", 3), preemptible_level("batch", 1)}, 8};
  const Client& batch = sim.add({.level = "batch"}, 8);
  sim.add({}, 2);
  CHECK(batch.preempted == 0);
}

TEST_CASE("a removed level serves what it has, and what was classified before, then goes") {
  Simulation sim{Mode::kubernetes, {queue_level("main", 1, 0), queue_level("old", 1, 0)}, 8};
  Client& late = sim.add({.level = "old"}, 10);
  sim.configure({queue_level("main", 1, 0)}, 8);
  CHECK(sim.level("old").quiescing);
  CHECK(sim.level("main").limits.nominal == 4);
  sim.run_for(1s);
  CHECK(late.served == 10);
  CHECK(sim.level("main").limits.nominal == 8);

  CHECK(sim.send(late).kind == Kind::running);
  sim.lanes.erase("old");
  CHECK(sim.level("old").load.executing == 1);
  sim.run_for(1s);
  const Report report = sim.scheduler.report(sim.now);
  CHECK(report.levels.size() == 1);
  CHECK(report.lanes.empty());
}

TEST_CASE("requests wait through a spell without seats") {
  Simulation sim{Mode::inference, {queue_level("main", 1)}, 0};
  const Client& client = sim.add({}, 5);
  CHECK(client.running == 0);
  sim.set_total_seats(3);
  CHECK(client.running == 3);
}

TEST_CASE("time that steps back is taken as standing still") {
  Simulation sim{Mode::kubernetes, {queue_level("main", 1)}, 1};
  sim.add({}, 1);
  Changes changes;
  sim.scheduler.finish(sim.calls.back(), 0, sim.now - 1ms, changes);
  CHECK(sim.scheduler.report(sim.now).lanes.at(0).execution.sum == 0);
}

TEST_CASE("load is recorded by the time that it lasted") {
  Simulation sim{Mode::kubernetes, {queue_level("main", 1)}, 4};
  sim.run_for(5s);
  sim.add({.service = 1h}, 6);
  sim.run_for(5s);
  const History history = sim.level("main").history;
  CHECK(history.seats.counts.front() == 5'000'000'000);
  CHECK(history.seats.counts[12] == 5'000'000'000);
  CHECK(history.average == Approx(3));
  CHECK(history.deviation == Approx(3));
  CHECK(history.peak == 6);
  CHECK(history.smoothed == Approx(6));
}

// Between one and four of the levels a to d, and an exempt one.
std::vector<PriorityLevel> random_levels(Simulation& sim, bool plain) {
  std::vector<PriorityLevel> levels{{.name = "exempt", .exempt = true, .shares = 0}};
  for (const char* name : {"a", "b", "c", "d"}) {
    if (levels.size() > 1 && sim.between(0, 3) == 0) continue;
    const int queues = sim.between(1, 8);
    PriorityLevel level = queue_level(name, sim.between(0, 5), 25 * sim.between(0, 4),
                                      {queues, sim.between(1, queues), sim.between(1, 9)});
    if (sim.between(0, 2) == 0) level.borrowing_limit_percent = 50 * sim.between(0, 3);
    if (!plain && sim.between(0, 4) == 0) level.queuing.reset();
    level.preemptible = sim.between(0, 1) == 0;
    levels.push_back(level);
  }
  return levels;
}

// Checks a simulation after each step. Limits may be exceeded only by what was admitted before they
// were lowered, so a count that is over its limit must not have grown.
class Auditor {
 public:
  Auditor(Simulation& sim, Mode mode, bool plain) : sim_{sim}, mode_{mode}, plain_{plain} {}

  void operator()() {
    const Report report = sim_.scheduler.report(sim_.now);
    std::vector<SeatLimits> limits;
    limits.reserve(report.levels.size());
    for (const LevelReport& level : report.levels) limits.push_back(level.limits);
    const std::uint64_t refusals = refusals_by_removed_levels(report);
    const bool comparable = limits == limits_ && refusals == refusals_;
    limits_ = limits;
    refusals_ = refusals;
    const std::int64_t pool = lendable_seats(limits, report.total_seats);

    Load all;
    std::int64_t lent = 0;
    std::int64_t booked = 0;
    for (const LevelReport& level : report.levels) {
      if (level.spec.exempt) continue;
      all += level.load;
      lent += std::max<std::int64_t>(level.load.seats - level.limits.lower, 0);
      booked += std::max<std::int64_t>(level.load.seats + level.held_back - level.limits.lower, 0);
      check_limit(level.spec.name, level.load.seats, level.limits.upper, comparable);
    }
    check_limit("pool", lent, pool, comparable);
    const bool capped = mode_ == Mode::inference;
    if (capped) check_limit("total", all.seats, report.total_seats, comparable);
    expect(all == sim_.scheduler.load(), "the levels' loads add up");

    if (!plain_ || (capped && all.seats >= report.total_seats)) return;
    for (const LevelReport& level : report.levels) {
      const std::int64_t used = level.load.seats + level.held_back;
      if (level.load.waiting == 0 || used >= level.limits.upper) continue;
      expect(used >= level.limits.lower && booked >= pool, "no seat is idle while one is wanted");
    }
  }

 private:
  static void expect(bool holds, const std::string& what) {
    if (!holds) FAIL(what);
  }

  // Such a level has its shares back for the moment of the refusal, which no report shows.
  static std::uint64_t refusals_by_removed_levels(const Report& report) {
    std::uint64_t refusals = 0;
    for (const LaneReport& lane : report.lanes) refusals += lane.totals.concurrency_limit;
    for (const LevelReport& level : report.levels) refusals -= level.totals.concurrency_limit;
    return refusals;
  }

  void check_limit(const std::string& name, std::int64_t seats, std::int64_t limit,
                   bool comparable) {
    const std::int64_t before = std::exchange(before_[name], seats);
    expect(!comparable || seats <= std::max(limit, before), name + " is within its limit");
  }

  Simulation& sim_;
  Mode mode_;
  bool plain_;
  std::vector<SeatLimits> limits_;
  std::uint64_t refusals_ = 0;
  std::map<std::string, std::int64_t> before_;
};

void act_at_random(Simulation& sim, bool plain) {
  const int roll = sim.between(0, 99);
  if (roll == 0) return sim.configure(random_levels(sim, plain), sim.between(1, 40));
  if (roll == 1) return sim.set_total_seats(sim.between(0, 40));
  if (roll < 12 && !sim.calls.empty()) {
    const int back = sim.between(1, std::min(30, static_cast<int>(sim.calls.size())));
    Call& call = *(sim.calls.end() - back);
    if (call.state == Job::State::waiting) sim.withdraw(call, Withdrawal::left);
    return;
  }
  const int lane = sim.between(0, static_cast<int>(sim.lanes.size()) - 1);
  Client client{.level = std::next(sim.lanes.begin(), lane)->first,
                .flow = std::to_string(sim.between(0, 2) * sim.between(0, 4)),
                .cost = {.tokens = sim.between(0, 500)},
                .tokens_used = sim.between(0, 500),
                .service = sim.between(0, 400) * 1ms};
  if (!plain) client.cost.initial_seats = 1 + sim.between(0, 1) * sim.between(0, 12);
  if (!plain && roll > 80) client.cost = {.final_seats = 5, .additional_latency = 20ms};
  sim.add(client, sim.between(1, 3));
}

TEST_CASE("limits hold and no seat is lost, whatever is sent and configured") {
  const unsigned seed = GENERATE(range(1U, 7U));
  const Mode mode = GENERATE(Mode::kubernetes, Mode::inference);
  const bool plain = GENERATE(true, false);  // One seat a request, and no Reject level.
  CAPTURE(seed, mode, plain);
  Simulation sim{mode, {}, 0, seed};
  sim.configure(random_levels(sim, plain), 30);
  sim.after_each_step = Auditor{sim, mode, plain};
  for (int step = 0; step < 600; ++step) {
    sim.at(sim.now + step * 8ms + step / 200 * 11s, [&] { act_at_random(sim, plain); });
  }
  sim.run_for(30s);

  sim.configure(
      {queue_level("a", 1), queue_level("b", 1), queue_level("c", 1), queue_level("d", 1)}, 8);
  sim.after_each_step = {};
  sim.run_for(10min);
  CHECK(sim.scheduler.load() == Load{});
  CHECK(std::all_of(sim.calls.begin(), sim.calls.end(),
                    [](const Call& call) { return call.state == Job::State::idle; }));
  CHECK(sim.add({.level = "a", .flow = "last"}, 9).running == 8);
}

TEST_CASE("a table forgets the value that has been idle longest, and never one in use") {
  struct Value {
    int number = 0;
  };
  Table<Value> table{2};
  table.acquire(0).number = 7;
  for (std::uint64_t key = 1; key <= 100; ++key) {
    Value& value = table.acquire(key);
    CHECK(std::exchange(value.number, 1) == 0);
    table.release(value);
    table.release(table.acquire(1));
  }
  CHECK(table.find(0)->number == 7);
  CHECK(table.find(1)->number == 1);
  CHECK(table.find(99) == nullptr);
  CHECK(table.find(100) != nullptr);
}

TEST_CASE("max-in-flight counts reads and writes apart, and lets system:masters through") {
  using Entry = MaxInFlight::Entry;
  const std::vector<std::string> masters{"system:masters"};
  MaxInFlight counts;
  counts.set_limits(1, 0);
  CHECK(counts.enter({.verb = "list"}) == Entry::read_only);
  CHECK(counts.enter({.groups = masters, .verb = "get"}) == Entry::uncounted);
  counts.leave(Entry::uncounted);
  CHECK(counts.enter({.verb = "get"}) == Entry::refused);
  CHECK(counts.enter({.verb = "head"}) == Entry::mutating);
  CHECK(counts.enter({.verb = "create"}) == Entry::mutating);
  counts.leave(Entry::read_only);
  CHECK(counts.enter({.verb = "get"}) == Entry::read_only);
}

}  // namespace
}  // namespace fairgate::apf::test
