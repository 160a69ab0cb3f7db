// Stops the gateway without failing a request. It belongs to the control thread.
//
// Readiness fails first. If a load balancer is watching that, all goes on as before until it has
// had time to notice. Then the listeners close, connections are asked to leave and watches are
// ended in turn. The control loop stops when no connection is left, or at `drainTimeout`.
#pragma once

#include <list>

#include "gateway/reception.hpp"

namespace fairgate::gateway {

class Drain {
 public:
  Drain(State& state, net::Loop& control, std::list<Worker>& workers,
        std::list<Listener>& listeners, const Reception& reception);

  // SIGTERM or SIGINT. A second one stops at once.
  void on_signal(int signal);

 private:
  [[nodiscard]] bool is_balanced_to() const;
  void close_listeners();
  void sweep();

  State& state_;
  net::Loop& control_;
  std::list<Worker>& workers_;
  std::list<Listener>& listeners_;
  const Reception& reception_;
  Instant deadline_;
  net::Timer notice_timer_;
  net::Timer sweep_timer_;
};

}  // namespace fairgate::gateway
