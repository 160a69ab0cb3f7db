#include "apf/history.hpp"

#include "test/support/catch.hpp"

namespace fairgate::apf {
namespace {

using namespace std::chrono_literals;

TEST_CASE("a gap of centuries leaves what one of hours does, and periods keep their phase") {
  const Duration gap = GENERATE(as<Duration>{}, 10h, 12h, 200 * 365 * 24h);
  const Capacity capacity{.seats = 100};
  LevelHistory history;
  history.record({.seats = 100}, capacity, 14s);
  history.record({.seats = 2}, capacity, gap + 1s);
  CHECK(history.values().smoothed == Approx(2));
  history.record({.seats = 8}, capacity, 5s);
  CHECK(history.values().average == Approx(5));
}

}  // namespace
}  // namespace fairgate::apf
