#include "gateway/policy/cadence.hpp"

#include <initializer_list>

#include "test/support/catch.hpp"

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;

struct Worker {
  // The period after 50 ms in which a request ends every `gap`, having taken each time in turn.
  Duration serve(Duration gap, std::initializer_list<Duration> times) {
    Duration period{};
    for (const Instant end = now + 50ms; now < end;) {
      for (const Duration took : times) period = cadence.note(took, now += gap);
    }
    return period;
  }

  Cadence cadence;
  Instant now = Instant{} + 1h;
};

TEST_CASE("turns are spaced only where that gathers requests, and by little") {
  struct Row {
    const char* name;
    Duration gap;
    Duration took;
    Duration period;
  };
  const Row row = GENERATE(values<Row>({
      {"busy, slow requests", 20us, 1s, 200us},
      {"busy, requests of a millisecond", 20us, 1ms, 100us},
      {"too few to gather", 110us, 1s, 0us},
      {"one client that waits for each reply", 60us, 50us, 0us},
      {"refusals", 5us, 0us, 0us},
  }));
  CAPTURE(row.name);
  CHECK(std::chrono::round<std::chrono::microseconds>(Worker{}.serve(row.gap, {row.took})) ==
        row.period);
}

TEST_CASE("quick requests are not held up for the sake of slow ones") {
  CHECK(Worker{}.serve(20us, {50us, 1s, 1s}) == 0us);
}

TEST_CASE("the first request after a busy time is not held up") {
  Worker worker;
  REQUIRE(worker.serve(20us, {1s}) > 0us);
  CHECK(worker.cadence.note(1s, worker.now + 1s) == 0us);
}

}  // namespace
}  // namespace fairgate::policy
