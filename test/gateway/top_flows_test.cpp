#include "gateway/record/top_flows.hpp"

#include <random>

#include "test/support/catch.hpp"

namespace fairgate::record {
namespace {

using namespace std::chrono_literals;

constexpr Instant start{1000s};

void ask(TopFlows& worker, const std::string& flow, Instant now = start) {
  worker.add({"backend", "schema", flow}, {1, 0, 2ms}, now);
}

TEST_CASE("a few flows are counted exactly, across workers, the largest first") {
  std::vector<TopFlows> workers(2);
  for (std::size_t i = 0; i < 5; ++i) ask(workers[i % 2], "bob");
  ask(workers[0], "alice");
  workers[0].add({"other", "schema", "bob"}, {1, 1, 0ms}, start);

  const auto rows = TopFlows::top(workers, 8, start);
  REQUIRE(rows.size() == 3);
  CHECK(rows[0].flow == "bob");
  CHECK(rows[0].tally.requests == 5);
  CHECK(rows[0].tally.refused == 0);
  CHECK(rows[0].tally.waited == 10ms);
  CHECK(TopFlows::top(workers, 1, start).size() == 1);
}

TEST_CASE("a request counts in its own period and the next") {
  std::vector<TopFlows> workers(1);
  ask(workers[0], "alice");
  ask(workers[0], "alice", start + 10s);
  CHECK(TopFlows::top(workers, 8, start + 19s).at(0).tally.requests == 2);
  CHECK(TopFlows::top(workers, 8, start + 20s).at(0).tally.requests == 1);
  CHECK(TopFlows::top(workers, 8, start + 30s).empty());
}

TEST_CASE("a large flow stands out from a crowd, and from those that were large before") {
  std::mt19937 random{GENERATE(1U, 2U, 3U)};
  std::vector<TopFlows> workers(1);
  for (int i = 0; i < 50000; ++i) ask(workers[0], "old-" + std::to_string(i % 500));

  const Instant later = start + 20s;
  std::uint64_t sent = 0;
  for (int i = 0; i < 20000; ++i) {
    const bool large = random() % 20 == 0;
    sent += large ? 1 : 0;
    ask(workers[0], large ? std::string(1000, 'x') : std::to_string(random()), later);
  }
  const FlowRow first = TopFlows::top(workers, 8, later).at(0);
  CHECK(first.flow == std::string(TopFlows::longest_flow, 'x'));
  CHECK(first.tally.requests <= sent);
  CHECK(first.tally.requests >= sent * 9 / 10);
}

}  // namespace
}  // namespace fairgate::record
