// Choosing a server, asking it about itself, and `seats: auto` against a simulated engine.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>

#include "gateway/policy/probing.hpp"
#include "test/support/catch.hpp"

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;
using Kind = config::Seats::Kind;

// ---- Balancing ----

struct Pool {
  explicit Pool(std::uint32_t count, std::int32_t seats = 100) : loads(count) {
    for (std::uint32_t i = 0; i < count; ++i) {
      loads[i] = {.id = i + 1, .seats = seats};
      servers.push_back(&loads[i]);
    }
  }

  std::size_t send(std::uint64_t affinity = 0) {
    const std::size_t chosen = balancer.choose(servers, affinity, false);
    ++servers[chosen]->open;
    return chosen;
  }

  std::vector<ServerLoad> loads;
  std::vector<ServerLoad*> servers;
  Balancer balancer;
};

TEST_CASE("no server gets more than its seats while another has room") {
  std::mt19937_64 random{1};
  Pool pool{4};
  std::int32_t total = 0;
  for (ServerLoad& load : pool.loads) total += load.seats = 1 << load.id;
  for (int open = 0, step = 0; step < 5000; ++step) {
    if (ServerLoad& ending = pool.loads[random() % 4]; ending.open > 0 && random() % 3 != 0) {
      --ending.open;
      --open;
    }
    if (open == total) continue;
    const ServerLoad& chosen = pool.loads[pool.send(random() % 6)];
    ++open;
    REQUIRE(chosen.open <= chosen.seats);
  }
}

TEST_CASE("idle servers take equal turns, even next to one that is down") {
  Pool pool{3};
  pool.loads[0].health = Health::unreachable;
  std::array<int, 3> turns{};
  for (int i = 0; i < 10; ++i) ++turns[pool.balancer.choose(pool.servers, 0, false)];
  CHECK(turns == std::array{0, 5, 5});
}

TEST_CASE("watches are spread apart from requests") {
  Pool pool{2};
  pool.loads[0].lasting = 5000;
  pool.loads[1].open = 1;
  CHECK(pool.balancer.choose(pool.servers, 0, false) == 0);
  CHECK(pool.balancer.choose(pool.servers, 0, true) == 1);
}

TEST_CASE("with no healthy server, one that answers comes before one that failed longest ago") {
  Pool pool{3};
  pool.loads[0] = {.id = 1, .health = Health::unreachable, .failed_at = Instant{2s}};
  pool.loads[1] = {.id = 2, .health = Health::unreachable, .failed_at = Instant{1s}, .open = 9};
  pool.loads[2] = {.id = 3, .health = Health::unready, .open = 99};
  CHECK(pool.send() == 2);
  pool.servers.pop_back();
  CHECK(pool.send() == 1);
}

TEST_CASE("a conversation stays with its server until that is overloaded, and then with the next") {
  constexpr std::uint64_t conversation = 0x1234'5678'9abc'def0;
  Pool pool{3};
  pool.loads[0].open = pool.loads[2].open = 1;
  for (int turn = 0; turn < 4; ++turn) CHECK(pool.send(conversation) == 1);
  const std::size_t moved = pool.send(conversation);
  CHECK(moved != 1);
  pool.loads[1].open = 0;
  CHECK(pool.send(conversation) == moved);
  pool.loads[moved].health = Health::unready;
  CHECK(pool.send(conversation) == 1);
}

TEST_CASE("seats follow the servers in use") {
  Pool pool{3};
  const auto seats = [&](Kind kind, std::int32_t count, std::int32_t replicas = 1) {
    return divide_seats({kind, count}, replicas, pool.servers);
  };
  CHECK(seats(Kind::per_server, 8) == 24);
  CHECK(seats(Kind::per_server, 8, 2) == 12);
  CHECK(seats(Kind::per_server, INT32_MAX) == INT32_MAX);
  CHECK(seats(Kind::automatic, 0, 2) == 300);
  pool.loads[0].found_seats = 10;
  pool.loads[1].found_seats = 30;
  CHECK(seats(Kind::automatic, 0) == 60);

  pool.loads[1].health = Health::unready;
  CHECK(seats(Kind::automatic, 0) == 30);
  CHECK(seats(Kind::per_server, 8) == 16);
  CHECK(seats(Kind::total, 30) == 30);
  CHECK(pool.loads[0].seats == 15);

  pool.loads[0].health = pool.loads[2].health = Health::unready;
  CHECK(seats(Kind::per_server, 8) == 24);
  CHECK(divide_seats({Kind::per_server, 8}, 1, {}) == 8);
}

// ---- Probing ----

TEST_CASE("what a health check's answer means") {
  struct Row {
    int status;
    Health health;
    bool asked_again;
  };
  const Row row = GENERATE(values<Row>({{200, Health::healthy, true},
                                        {503, Health::unready, true},
                                        {404, Health::healthy, false},
                                        {302, Health::healthy, false},
                                        {401, Health::healthy, false}}));
  CAPTURE(row.status);
  for (const auto protocol : {config::Protocol::inference, config::Protocol::kubernetes}) {
    HealthCheck check{protocol};
    REQUIRE(check.is_due(Health::healthy, false, Instant{}));
    CHECK_FALSE(check.is_due(Health::healthy, false, Instant{1h}));
    CHECK(check.hear({row.status}, Instant{}) == row.health);
    CHECK(check.is_due(row.health, false, Instant{2s}) ==
          (row.asked_again || protocol == config::Protocol::kubernetes));
  }
}

TEST_CASE("a lone server is checked only while it is down, and one lost check is forgiven") {
  HealthCheck check{config::Protocol::inference};
  CHECK_FALSE(check.is_due(Health::healthy, true, Instant{}));
  REQUIRE(check.is_due(Health::unready, true, Instant{}));
  CHECK_FALSE(check.hear({}, Instant{}));
  REQUIRE(check.is_due(Health::unready, true, Instant{}));
  CHECK(check.hear({}, Instant{}) == Health::unreachable);
}

TEST_CASE("each engine's gauges are read") {
  const std::string_view text =
      GENERATE(as<std::string_view>{},
               "# TYPE llamacpp:requests_processing gauge\nllamacpp:requests_processing 7\n"
               "llamacpp:requests_deferred 2\n",
               "vllm:num_requests_running{engine=\"0\",model_name=\"a} 9\"} 3.0\r\n"
               "vllm:num_requests_running{engine=\"1\"} 4e0 1700000000\r\n"
               "vllm:num_requests_waiting_by_reason{reason=\"capacity\"} 2.0\r\n"
               "vllm:num_requests_waiting{engine=\"0\"} 2.0",
               "sglang:num_running_reqs{model_name=\"m\"} "
               "7.0\nsglang:num_queue_reqs{model_name=\"m\"} 2.0\n",
               "tgi_queue_size 2\n\ntgi_batch_current_size 7\n");
  CAPTURE(text);
  const EngineLoad load = read_engine_load(text).value_or(EngineLoad{});
  CHECK(load.running == 7);
  CHECK(load.waiting == 2);
}

TEST_CASE("the fullest of an engine's caches counts") {
  const std::string name = GENERATE(as<std::string>{}, "vllm:kv_cache_usage_perc",
                                    "vllm:gpu_cache_usage_perc", "sglang:token_usage");
  const std::string text = "vllm:num_requests_running 1\nvllm:num_requests_waiting 0\n" + name +
                           "{engine=\"0\"} 0.5\n" + name + "{engine=\"1\"} 0.25\n 0.75\n";
  CHECK(read_engine_load(text).value_or(EngineLoad{}).cache_use == 0.5);
}

TEST_CASE("a gauge without a sensible value is no gauge") {
  for (const std::string value : {"", " NaN", " +Inf", " -1", " 1e300", "{", " many"}) {
    CHECK_FALSE(read_engine_load("tgi_batch_current_size 1\ntgi_queue_size" + value));
  }
}

// Runs a survey of a busy server for a while, and returns how many questions it asked.
int run(Survey& survey, Instant& now, Duration time, ProbeAnswer metrics, ProbeAnswer props) {
  constexpr OwnLoad busy{1, 1};
  int asked = 0;
  for (const Instant end = now + time; now < end; now += 250ms) {
    if (const auto path = survey.next(Health::healthy, busy, now)) {
      survey.hear(*path == "/metrics" ? metrics : props, busy, now);
      ++asked;
    }
  }
  return asked;
}

TEST_CASE("a server that reports nothing is soon left in peace") {
  Survey survey;
  Instant now;
  SECTION("with no such pages") { CHECK(run(survey, now, 1h, {404}, {404}) == 2); }
  SECTION("with a page for every path") {
    CHECK(run(survey, now, 1h, {200, "<html>"}, {200, "<html>"}) == 10);
  }
  SECTION("with slots that make no sense") {
    const auto props = GENERATE(as<std::string_view>{}, R"({"total_slots":0})", "[4]",
                                R"({"total_slots":"4"})", R"({"total_slots":4294967300})");
    CHECK(run(survey, now, 1h, {501}, {200, props}) == 2);
  }
  CHECK(survey.has_concluded());
  CHECK_FALSE(survey.seats());
}

TEST_CASE("slots are found once the model is loaded, divided among replicas, and read again") {
  Survey survey;
  Instant now;
  run(survey, now, 5min, {503}, {503});
  CHECK_FALSE(survey.has_concluded());
  run(survey, now, 3s, {501}, {200, R"({"total_slots":4})"});
  CHECK(survey.seats() == 4);
  survey.set_replicas(2);
  CHECK(survey.seats() == 2);
  run(survey, now, 31s, {501}, {200, R"({"total_slots":12})"});
  CHECK(survey.seats() == 6);
}

TEST_CASE("an engine whose slots are all ours is read once a second") {
  const ProbeAnswer metrics{200, "llamacpp:requests_processing 1\nllamacpp:requests_deferred 0"};
  const ProbeAnswer props{200, R"({"total_slots":1})"};
  Survey survey;
  Instant now;
  run(survey, now, 1s, metrics, props);
  CHECK(run(survey, now, 10s, metrics, props) == 10);
}

TEST_CASE("an engine that has been away, or has begun to count anew, is searched anew") {
  const auto counter = GENERATE(as<std::string_view>{}, "", "vllm:request_success_total",
                                "sglang:num_requests_total", "tgi_request_count");
  CAPTURE(counter);
  Survey survey;
  Instant now;
  const auto seats_after_10s = [&](int room) {
    for (int served = 0; served < 40; ++served, now += 250ms) {
      const int open = survey.seats().value_or(1);
      const OwnLoad own{static_cast<double>(open), static_cast<double>(open)};
      const std::string metrics =
          fmt::format("tgi_batch_current_size {}\ntgi_queue_size {}\n{} {}", std::min(open, room),
                      std::max(open - room, 0), counter, served);
      if (survey.next(Health::healthy, own, now)) survey.hear({200, metrics}, own, now);
    }
    return survey.seats();
  };
  CHECK(seats_after_10s(16) == 16);
  if (counter.empty()) CHECK_FALSE(survey.next(Health::unreachable, {}, now));
  CHECK(seats_after_10s(32) == 32);
}

TEST_CASE("a burst of prompts that wait to be read costs a resting gateway no seat") {
  AutoSeats finder{std::nullopt, 1};
  for (const double waiting : {1, 1}) finder.observe({16, waiting}, {17, 17});
  REQUIRE(finder.seats() == 16);
  for (const double waiting : {3, 3}) finder.observe({16 - waiting, waiting}, {16, 16});
  CHECK(finder.seats() == 16);
}

TEST_CASE("gauges that appear with the first requests are found, and an idle engine is not asked") {
  Survey survey;
  Instant now;
  run(survey, now, 1s, {200, ""}, {404});
  CHECK_FALSE(survey.seats());
  run(survey, now, 3s, {200, "tgi_queue_size 0\ntgi_batch_current_size 1\n"}, {404});
  CHECK(survey.seats());
  CHECK_FALSE(survey.next(Health::healthy, {}, now + 1h));
}

// ---- seats: auto ----

// A gateway with endless demand, unless that is limited.
struct Gateway {
  std::optional<AutoSeats> finder;
  int fixed_seats = 0;
  int demand = INT32_MAX;
  int open = 0;
  double tokens = 0;

  [[nodiscard]] int seats() const { return finder ? finder->seats() : fixed_seats; }
};

// Each step gives every running sequence a token, and takes longer the more there are. A request
// takes one step to arrive, and only so many prompts are read in a step.
struct Engine {
  struct Sequence {
    Gateway* gateway;
    int tokens_left;
  };
  struct Measures {
    double tokens_per_second = 0;
    double mean_queue = 0;
    double time_crowded = 0;  // The part of the time for which it was full and had a queue too.
  };

  std::size_t slots;
  double gauge_period = 0;      // Seconds for which a reported value stays.
  bool bound_by_cache = false;  // And says how full that is.
  std::deque<Sequence> arriving, waiting;
  std::vector<Sequence> running;
  std::mt19937 random{7};
  EngineLoad gauges;
  double now = 0, gauged_at = 0, read_at = 0;

  Measures run(std::span<Gateway> gateways, double seconds) {
    Measures measures;
    for (Gateway& gateway : gateways) gateway.tokens = 0;
    for (const double end = now + seconds; now < end;) {
      admit(gateways);
      const double step = 0.02 + 0.00005 * static_cast<double>(running.size());
      now += step;
      report(gateways);
      measures.tokens_per_second += static_cast<double>(running.size()) / seconds;
      measures.mean_queue += static_cast<double>(waiting.size()) * step / seconds;
      if (running.size() >= slots && !waiting.empty()) measures.time_crowded += step / seconds;
      generate();
    }
    return measures;
  }

  void admit(std::span<Gateway> gateways) {
    waiting.insert(waiting.end(), arriving.begin(), arriving.end());
    arriving.clear();
    for (int prompts = 0; prompts < 8 && running.size() < slots && !waiting.empty(); ++prompts) {
      running.push_back(waiting.front());
      waiting.pop_front();
    }
    for (Gateway& gateway : gateways) {
      for (; gateway.open < std::min(gateway.seats(), gateway.demand); ++gateway.open) {
        arriving.push_back({&gateway, 10 + static_cast<int>(random() % 150)});
      }
    }
  }

  void report(std::span<Gateway> gateways) {
    if (now >= gauged_at + gauge_period) {
      gauges = {static_cast<double>(running.size()), static_cast<double>(waiting.size())};
      if (bound_by_cache) gauges.cache_use = gauges.running / static_cast<double>(slots);
      gauged_at = now;
    }
    if (now < read_at + 0.25) return;
    read_at = now;
    for (Gateway& gateway : gateways) {
      const auto open = static_cast<double>(gateway.open);
      if (gateway.finder) gateway.finder->observe(gauges, {open, open});
    }
  }

  void generate() {
    for (Sequence& sequence : running) {
      ++sequence.gateway->tokens;
      if (--sequence.tokens_left == 0) --sequence.gateway->open;
    }
    erase_if(running, [](const Sequence& sequence) { return sequence.tokens_left == 0; });
  }
};

// No number of seats gives more than one that keeps a long queue in the engine.
double best_fixed_throughput(std::size_t slots) {
  Engine engine{slots};
  std::array gateway{Gateway{.fixed_seats = static_cast<int>(2 * slots)}};
  engine.run(gateway, 5);
  return engine.run(gateway, 30).tokens_per_second;
}

void check_full_with_short_queue(const Engine::Measures& measures, std::size_t slots) {
  CHECK(measures.tokens_per_second >= 0.9 * best_fixed_throughput(slots));
  CHECK(measures.mean_queue <= 2 + 0.15 * static_cast<double>(slots));
}

TEST_CASE("auto is within 10% of the best fixed seats, with the engine's queue near empty") {
  const auto slots = GENERATE(as<std::size_t>{}, 1, 4, 32, 256);
  const double gauge_period = GENERATE(0.0, 1.0);
  CAPTURE(slots, gauge_period);
  Engine engine{slots, gauge_period};
  std::array gateway{Gateway{AutoSeats{std::nullopt, 1}}};
  engine.run(gateway, slots < 16 ? 30 : 15);
  check_full_with_short_queue(engine.run(gateway, 30), slots);
}

TEST_CASE("a gateway that is alone keeps next to no queue in the engine") {
  const auto slots = GENERATE(as<std::size_t>{}, 4, 16, 64, 256);
  Engine engine{.slots = slots, .bound_by_cache = GENERATE(true, false)};
  CAPTURE(slots, engine.bound_by_cache);
  std::array gateway{Gateway{AutoSeats{std::nullopt, 1}}};
  engine.run(gateway, 30);
  const Engine::Measures measures = engine.run(gateway, 600);
  CHECK(measures.time_crowded < (engine.bound_by_cache ? 0.01 : 0.03));
  CHECK(measures.tokens_per_second >= 0.95 * best_fixed_throughput(slots));
  CHECK(measures.mean_queue <= 0.25 + 0.005 * static_cast<double>(slots));
}

TEST_CASE("gauges that miss most requests are not taken for the engine's room") {
  AutoSeats finder{std::nullopt, 1};
  for (int reading = 0; reading < 3; ++reading)
    finder.observe({.running = 2, .waiting = 1}, {16, 16});
  CHECK(finder.seats() >= 15);
}

TEST_CASE("auto follows an engine whose room changes") {
  Engine engine{.slots = 128, .bound_by_cache = GENERATE(true, false)};
  std::array gateway{Gateway{AutoSeats{std::nullopt, 1}}};
  for (const std::size_t slots : {128U, 24U, 200U}) {
    CAPTURE(slots, engine.bound_by_cache);
    const bool unannounced = slots > engine.slots && !engine.bound_by_cache;
    engine.slots = slots;
    engine.run(gateway, unannounced ? 75 : 15);
    check_full_with_short_queue(engine.run(gateway, 20), slots);
  }
}

TEST_CASE("a resting gateway follows even a small loss of room") {
  const auto [before, after] =
      GENERATE(table<std::size_t, std::size_t>({{3, 1}, {4, 3}, {8, 6}, {16, 15}, {64, 60}}));
  CAPTURE(before, after);
  Engine engine{.slots = before, .bound_by_cache = true};
  std::array gateway{Gateway{AutoSeats{std::nullopt, 1}}};
  engine.run(gateway, 40);
  engine.slots = after;
  engine.run(gateway, 20);
  CHECK(gateway[0].seats() == static_cast<int>(after));
}

TEST_CASE("a cache gauge that varies with the prompts soon leads to no more tries") {
  std::mt19937 random{GENERATE(1U, 2U, 3U)};
  std::lognormal_distribution cache_use{-1.5, 0.3};
  AutoSeats finder{std::nullopt, 1};
  int tries = 0;
  for (int reading = 0; reading < 1000; ++reading) {
    const double open = finder.seats();
    finder.observe({std::min(open, 16.0), std::max(open - 16, 0.0), cache_use(random)},
                   {open, open});
    if (reading >= 100 && open > 16) ++tries;
  }
  CHECK(tries <= 2);
}

TEST_CASE("a quiet spell neither inflates the seats nor loses them") {
  Engine engine{64};
  std::array gateway{Gateway{AutoSeats{std::nullopt, 1}}};
  engine.run(gateway, 15);
  gateway[0].demand = 3;
  engine.run(gateway, 120);
  CHECK(gateway[0].seats() >= 60);
  CHECK(gateway[0].seats() <= 80);
  gateway[0].demand = 0;
  engine.run(gateway, 10);
  gateway[0].demand = INT32_MAX;
  engine.run(gateway, 2);
  CHECK(engine.run(gateway, 3).mean_queue < 0.1);
}

TEST_CASE("a gateway that comes late gets an equal part of the engine") {
  const auto slots = GENERATE(as<std::size_t>{}, 4, 16, 128);
  const int replicas = GENERATE(1, 2);
  const bool says_slots = GENERATE(false, true);
  CAPTURE(slots, replicas, says_slots);
  const AutoSeats fresh{says_slots ? std::optional{static_cast<int>(slots)} : std::nullopt,
                        replicas};
  Engine engine{slots};
  std::array gateways{Gateway{fresh}, Gateway{.finder = fresh, .demand = 0}};
  engine.run(gateways, 30);
  check_full_with_short_queue(engine.run(gateways, 20), slots);
  gateways[1].demand = INT32_MAX;
  engine.run(gateways, 30);
  check_full_with_short_queue(engine.run(gateways, slots < 16 ? 600 : 60), slots);
  CHECK(std::abs(gateways[0].tokens - gateways[1].tokens) <= 0.1 * gateways[0].tokens);
}

}  // namespace
}  // namespace fairgate::policy
