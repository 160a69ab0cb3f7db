// How far apart a busy worker's turns should be. One that wakes for each reply spends more on
// system calls than on requests, while a turn that finds several shares its reads, writes and TLS
// records among them. A network card moderates its interrupts for the same reason.
//
// The wait is never more than 200 µs, nor a tenth of what the quicker requests take, and there is
// none unless it would gather at least two requests: so none below 10,000 a second on one worker.
#pragma once

#include <cstdint>

#include "apf/units.hpp"

namespace fairgate::policy {

class Cadence {
 public:
  // A request has ended, and `took` so long outside queues. Returns the least time from one turn to
  // the next.
  [[nodiscard]] Duration note(Duration took, Instant now);

 private:
  Instant began_;
  std::int64_t requests_ = 0;
  double speeds_ = 0;
  Duration period_{};
};

}  // namespace fairgate::policy
