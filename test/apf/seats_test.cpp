// Seat limits and hands, against what a real kube-apiserver computed.
#include "apf/seats.hpp"

#include <nlohmann/json.hpp>

#include <fstream>
#include <numeric>
#include <random>

#include "apf/hand.hpp"
#include "test/apf/default_levels.hpp"
#include "test/support/catch.hpp"

namespace fairgate::apf::test {
namespace {

PriorityLevel level(const char* name, int shares, int lendable, std::optional<int> borrowing) {
  return {.name = name,
          .shares = shares,
          .lendable_percent = lendable,
          .borrowing_limit_percent = borrowing};
}

TEST_CASE("seat limits agree with the apiserver's") {
  std::ifstream file{FAIRGATE_SOURCE_DIR "/test/data/apf/seats.json"};
  const auto recordings = nlohmann::json::parse(file);
  REQUIRE(recordings.size() == 3);
  for (const auto& recording : recordings) {
    std::vector<PriorityLevel> levels = default_levels();
    if (recording["config"].back() == "custom.yaml") {
      levels.insert(levels.end(), {level("tenants", 35, 50, 120), level("batch", 7, 100, 0),
                                   level("operators", 30, 0, {}), level("strict", 3, 25, 50),
                                   level("jail", 0, 0, 0)});
    }
    const auto limits = seat_limits(levels, recording["total"], Mode::kubernetes);
    REQUIRE(limits.size() == recording["levels"].size());
    for (std::size_t i = 0; i < levels.size(); ++i) {
      CAPTURE(levels[i].name);
      const auto& want = recording["levels"][levels[i].name];
      CHECK(limits[i] == SeatLimits{want["nominal"], want["lower"], want["upper"]});
    }
  }
}

TEST_CASE("inference seats add up to the total, and leave out no level while there are enough") {
  const unsigned seed = GENERATE(range(0U, 100U));
  std::mt19937 random{seed};
  const auto below = [&](unsigned bound) { return static_cast<int>(random() % bound); };
  std::vector<PriorityLevel> levels{level("", 1, 0, {})};
  for (int i = below(6); i > 0; --i) levels.push_back(level("", below(3) * below(200), 0, {}));
  const int total = below(30);
  const auto limits = seat_limits(levels, total, Mode::inference);
  int sum = 0;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    sum += limits[i].nominal;
    if (total >= 6) CHECK((limits[i].nominal > 0) == (levels[i].shares > 0));
  }
  CHECK(sum == total);
}

TEST_CASE("the largest numbers that a level may state do not overflow") {
  constexpr int most = std::numeric_limits<std::int32_t>::max();
  const std::vector levels{level("a", most, 100, most), level("b", most, 0, {})};
  CHECK(seat_limits(levels, most, Mode::kubernetes)[0] == SeatLimits{1 << 30, 0, most});
}

TEST_CASE("a request's width is capped by its level's seats and hand") {
  const std::vector<PriorityLevel> levels = default_levels();
  CHECK(width_cap(levels[2], 49) == 8);
  CHECK(width_cap(levels[7], 245) == 37);
  CHECK(width_cap(levels[7], 0) == 1);
  CHECK(width_cap(levels[0], 13) > 100);
}

TEST_CASE("hands are the apiserver's") {
  CHECK(flow_hash("zq", "alice") == 0x5975e7f1ef5c8301);
  CHECK(deal(flow_hash("zq", "alice"), {64, 8}) == Hand{1, 61, 43, 33, 39, 17, 36, 18});
  CHECK(deal(flow_hash("zq", "bob"), {64, 8}) == Hand{25, 15, 11, 53, 24, 22, 57, 55});
  CHECK(same_hand_odds({6, 2}) == Approx(1.0 / 15));
}

TEST_CASE("dealing equals drawing from a list of all queues") {
  const Queuing queuing = GENERATE(Queuing{1, 1}, Queuing{15, 15}, Queuing{1024, 6});
  const std::uint64_t hash = flow_hash("", std::to_string(GENERATE(range(0, 20))));
  std::vector<std::int32_t> deck(static_cast<std::size_t>(queuing.queues));
  std::iota(deck.begin(), deck.end(), 0);
  Hand want{};
  std::uint64_t rest = hash;
  for (std::size_t card = 0; card < static_cast<std::size_t>(queuing.hand_size); ++card) {
    want[card] = deck[rest % deck.size()];
    rest /= deck.size();
    std::erase(deck, want[card]);
  }
  CHECK(deal(hash, queuing) == want);
}

TEST_CASE("a level whose schemas all name other backends does not apply") {
  const std::vector<FlowSchema> schemas{{.name = "here", .level = "shared", .backends = {"x", "y"}},
                                        {.name = "there", .level = "shared", .backends = {"z"}},
                                        {.name = "away", .level = "foreign", .backends = {"z"}}};
  const std::vector<PriorityLevel> levels{
      {.name = "shared"}, {.name = "foreign"}, {.name = "spare"}};
  const Objects objects = objects_for_backend(schemas, levels, "y");
  CHECK(objects.schemas == std::vector{schemas[0]});
  CHECK(objects.levels == std::vector{levels[0], levels[2]});
}

}  // namespace
}  // namespace fairgate::apf::test
