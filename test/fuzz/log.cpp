// An audit log or an access log, from its bytes to the report of its simulation.
#include <nlohmann/json.hpp>
#include <sys/mman.h>
#include <unistd.h>

#include "gateway/net/descriptor.hpp"
#include "simulate/report.hpp"
#include "test/fuzz/support.hpp"
#include "test/fuzz/targets.hpp"

namespace fairgate::fuzz {
namespace {

using namespace simulate;

// Returns how many requests there were.
std::uint64_t run(Replay& replay, Simulation& simulation) {
  std::uint64_t requests = 0;
  Instant last = Instant::min();
  while (const auto event = replay.next()) {
    require(event->time >= std::exchange(last, event->time), "time never steps back");
    if (event->request) {
      ++requests;
      require(event->request->work.value_or(Work{}).time >= Duration{}, "no work is negative");
    }
    simulation.feed(*event);
  }
  while (simulation.step()) {
  }
  return requests;
}

}  // namespace

void log(std::string_view input) {
  const net::Descriptor file{memfd_create("log", MFD_CLOEXEC)};
  require(write(file.get(), input.data(), input.size()) == std::ssize(input), "the log is written");
  Replay replay{{"/proc/self/fd/" + std::to_string(file.get())}};
  Simulation simulation{mixed_config()};
  const std::uint64_t requests = run(replay, simulation);

  const Row& total = simulation.tally().total();
  require(requests <= replay.reading().lines, "a line is at most one request");
  require(total.served + total.refused == requests, "every request has one outcome");
  require(total.seats == 0 && total.waiting == 0, "no seat is held and nothing waits at the end");
  if (requests == 0) return;

  const Run only{"fuzzed", simulation};
  const std::string report = json_text(report_of({&only, 1}, &replay.reading()));
  require(Json::accept(report), "the report is JSON");
}

}  // namespace fairgate::fuzz
