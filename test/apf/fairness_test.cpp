// Who gets how much, and how soon, when there is not enough for all.
#include <algorithm>
#include <numeric>

#include "test/apf/simulation.hpp"
#include "test/support/catch.hpp"

namespace fairgate::apf::test {
namespace {

// Max-min fairness by pouring: the smallest demands are met, and the rest split what is left.
std::vector<double> max_min_shares(const std::vector<double>& demands, double capacity) {
  std::vector<double> sorted = demands;
  std::sort(sorted.begin(), sorted.end());
  double waterline = sorted.back();
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    const double equal_part = capacity / static_cast<double>(sorted.size() - i);
    if (sorted[i] > equal_part) {
      waterline = equal_part;
      break;
    }
    capacity -= sorted[i];
  }
  std::vector<double> shares = demands;
  for (double& share : shares) share = std::min(share, waterline);
  return shares;
}

double token_spread(const Simulation& sim) {
  std::vector<std::int64_t> tokens;
  tokens.reserve(sim.clients.size());
  for (const Client& client : sim.clients) tokens.push_back(client.served * client.tokens_used);
  const auto [least, most] = std::minmax_element(tokens.begin(), tokens.end());
  return static_cast<double>(*most) / static_cast<double>(*least);
}

// Every estimate includes the same generous bound on the output.
Client talker(int number, std::int64_t tokens) {
  return {.flow = "user-" + std::to_string(number),
          .cost = {.tokens = tokens + 1024},
          .tokens_used = tokens,
          .service = tokens * 1ms,
          .pause = 0ms};
}

TEST_CASE("queues share seat-time as a max-min model does, whatever the widths and durations") {
  const unsigned seed = GENERATE(1U, 2U, 3U, 4U);
  CAPTURE(seed);
  constexpr int seats = 36;
  constexpr Duration length = 60s;
  Simulation sim{Mode::kubernetes, {queue_level("main", 1, 0, {1'000'000, 1, 500})}, seats, seed};
  std::vector<double> demands;
  for (int i = 0; i < 6; ++i) {
    Client client{.flow = std::to_string(i),
                  .cost = {.initial_seats = sim.between(1, 4)},
                  .service = sim.between(60, 300) * 1ms};
    if (i == 0) client.cost = {.initial_seats = 2, .final_seats = 2, .additional_latency = 40ms};
    if (i < 4) {
      client.pause = 0ms;
      sim.add(client, 60);
      demands.push_back(seats);
      continue;
    }
    Client& modest = sim.add(client);
    demands.push_back(sim.between(2, 5));
    const Duration gap = client.service * client.cost.width() / static_cast<int>(demands.back());
    for (Duration t{}; t < length; t += gap) sim.at(sim.now + t, [&] { sim.send(modest); });
  }
  sim.run_for(length);

  double busy = 0;
  for (const Client& client : sim.clients) busy += client.seat_seconds / to_seconds(length);
  CHECK(busy > 0.9 * seats);  // Seats idle only while they pile up for a wide request.
  const std::vector<double> fair = max_min_shares(demands, busy);
  for (std::size_t i = 0; i < fair.size(); ++i) {
    CHECK(sim.clients[i].seat_seconds / to_seconds(length) == Approx(fair[i]).epsilon(0.05));
  }
}

TEST_CASE("two flows whose requests differ eightfold get the same tokens") {
  Simulation sim{Mode::inference, {queue_level("main", 30)}, GENERATE(2, 4, 16)};
  sim.add(talker(1, 100), 40);
  sim.add(talker(2, 800), 40);
  sim.run_for(60s);
  CHECK(token_spread(sim) < 1.1);
}

TEST_CASE("thirty flows get the same tokens, even when their hands collide") {
  const std::int32_t queues = GENERATE(1024, 4);
  const std::int32_t seats = GENERATE(8, 16);
  Simulation sim{Mode::inference, {queue_level("main", 30, 100, {queues, 2, 500})}, seats};
  for (int i = 0; i < 30; ++i) sim.add(talker(i, i % 2 == 0 ? 100 : 800), 4);
  sim.run_for(1200s / seats);
  CHECK(token_spread(sim) < 1.1);
}

TEST_CASE("requests that are not metered share the time of an inference backend's seats") {
  Simulation sim{Mode::inference, {queue_level("main", 30)}, 4};
  const Client& quick = sim.add({.flow = "quick", .service = 20ms, .pause = 0ms}, 20);
  const Client& slow = sim.add({.flow = "slow", .service = 400ms, .pause = 0ms}, 20);
  sim.run_for(60s);
  CHECK(quick.seat_seconds == Approx(slow.seat_seconds).epsilon(0.05));
}

TEST_CASE("a newcomer goes next, however far the estimates of a flood are off") {
  Simulation sim{Mode::inference, {queue_level("main", 30)}, 4};
  sim.add({.flow = "flood", .cost = {.tokens = 100'000}, .tokens_used = 10, .pause = 0ms}, 100);
  sim.run_for(5s);
  const Client& quiet =
      sim.add({.flow = "quiet", .cost = {.tokens = 5000}, .tokens_used = 10, .pause = 200ms}, 1);
  sim.run_for(5s);
  CHECK(quiet.served > 10);
  CHECK(quiet.longest_wait <= 75ms);
}

TEST_CASE("a flow earns nothing by having been idle") {
  Simulation sim{Mode::inference, {queue_level("main", 30)}, 8};
  sim.add(talker(1, 100), 40);
  sim.run_for(30s);
  sim.add(talker(2, 100), 40);
  sim.start_measuring();
  sim.run_for(10s);
  CHECK(token_spread(sim) < 1.1);
}

TEST_CASE("an endless supply of new flows does not starve an old one") {
  Simulation sim{Mode::inference, {queue_level("main", 30)}, 4};
  const Client& old = sim.add(talker(0, 100), 4);
  for (int i = 1; i <= 1000; ++i) {
    sim.at(sim.now + i * 24ms, [&sim, i] {
      Client once = talker(i, 100);
      once.pause.reset();
      sim.add(once, 1);
    });
  }
  sim.run_for(24s);
  CHECK(old.longest_wait < 12s);
  CHECK(old.served > 15);
}

TEST_CASE("a quiet flow never waits behind a flood, and the seats stay busy") {
  const Mode mode = GENERATE(Mode::kubernetes, Mode::inference);
  const Duration pause = GENERATE(0ms, 20ms, 4000ms);
  Simulation sim{mode, {queue_level("main", 30)}, 16};
  const Client& flood = sim.add({.flow = "flood", .pause = 0ms}, 400);
  const Client& quiet = sim.add({.flow = "quiet", .pause = pause}, 1);
  sim.run_for(200ms);
  sim.start_measuring();
  sim.run_for(13s);
  CHECK(quiet.served >= 3);
  CHECK(quiet.longest_wait == 0ms);
  CHECK((flood.seat_seconds + quiet.seat_seconds) / 13 > 0.92 * 16);
}

TEST_CASE("a flow that is alone gets every seat, also ten seconds after it had company") {
  Simulation sim{Mode::inference, {queue_level("main", 30)}, 40};
  const Client& flood = sim.add({.flow = "flood", .service = 2s, .pause = 0ms}, 100);
  CHECK(flood.running == 40);
  sim.add({.flow = "visitor"}, 1);
  sim.run_for(5s);
  CHECK(flood.running == 38);
  CHECK(sim.level("main").held_back == 2);
  sim.run_for(8s);
  CHECK(flood.running == 40);
}

TEST_CASE("a quiet flow takes the held-back seat even if a flood fills its queues") {
  Simulation sim{Mode::kubernetes, {queue_level("main", 1, 0, {2, 2, 5})}, 10};
  Client& quiet = sim.add({.flow = "quiet"}, 1);
  sim.run_for(1s);
  Client& flood = sim.add({.flow = "flood"}, 19);
  CHECK(sim.send(flood).kind == Verdict::Kind::queue_full);
  CHECK(sim.send(quiet).kind == Verdict::Kind::running);
  CHECK(sim.send(quiet).kind == Verdict::Kind::queue_full);
}

TEST_CASE("the flows of one anonymous address share one claim on the held-back seat") {
  Simulation sim{Mode::inference, {queue_level("main", 30)}, 16};
  const auto anonymous = [&](const std::string& address, std::string_view bucket) -> Client& {
    return sim.add({.flow = "system:anonymous@" + address + "#" + std::string{bucket},
                    .request = {.user = anonymous_user, .key_bucket = bucket}});
  };
  sim.send(anonymous("192.0.2.2", "1"));
  sim.run_for(1s);
  Client& flood = anonymous("192.0.2.1", "1");
  for (int i = 0; i < 30; ++i) sim.send(flood);
  CHECK(sim.send(anonymous("192.0.2.1", "2")).kind == Verdict::Kind::waiting);
  CHECK(sim.send(anonymous("192.0.2.2", "2")).kind == Verdict::Kind::running);
}

TEST_CASE("borrowers split idle seats by their shares; a level with none gets the leftovers") {
  Simulation sim{Mode::kubernetes,
                 {queue_level("idle", 60), queue_level("small", 10), queue_level("large", 30),
                  queue_level("none", 0)},
                 100};
  const Client& none = sim.add({.level = "none", .service = 1s, .pause = 0ms}, 200);
  CHECK(none.running == 100);
  const Client& small = sim.add({.level = "small", .service = 1s, .pause = 0ms}, 200);
  const Client& large = sim.add({.level = "large", .service = 1s, .pause = 0ms}, 200);
  sim.run_for(5s);
  CHECK(none.running == 0);
  CHECK(small.running == 25);
  CHECK(large.running == 75);

  const Client& owner = sim.add({.level = "idle", .service = 10s}, 60);
  sim.run_for(1s);
  CHECK(owner.running == 60);
}

}  // namespace
}  // namespace fairgate::apf::test
