#include "gateway/net/loop.hpp"

#include <string>

#include "test/support/catch.hpp"

namespace fairgate::net {
namespace {

// Writes its letter when it runs, and then asks for the next step to come before the writes.
struct Step {
  Step(Loop& loop, std::string& shared, char own)
      : log{shared}, letter{own}, work{loop, [this] { run(); }} {}
  void run() {
    log += letter;
    if (next != nullptr) next->work.before_writes();
  }

  std::string& log;
  char letter;
  Step* next = nullptr;
  Deferred work;
};

TEST_CASE("work before the writes runs first, once and in the order asked, unless withdrawn") {
  Loop loop;
  std::string log;
  Step write{loop, log, 'w'};
  Step last_write{loop, log, 'x'};
  Step first{loop, log, '1'};
  Step second{loop, log, '2'};
  Step third{loop, log, '3'};
  Step withdrawn{loop, log, '!'};
  write.next = &third;

  write.work.this_turn();
  last_write.work.this_turn();
  for (Step* step : {&first, &withdrawn, &second, &first}) step->work.before_writes();
  withdrawn.work.unlink();
  loop.stop();
  loop.run();
  CHECK(log == "12w3x");
}

}  // namespace
}  // namespace fairgate::net
