// What the operating system gives this process, and asks of it.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>

#include "gateway/net/loop.hpp"

namespace fairgate::gateway {

// The CPUs that both the affinity mask and the cgroup's quota allow, rounded up.
[[nodiscard]] std::size_t usable_cpus();

// Raises the limit on descriptors as far as is allowed, and returns it.
std::size_t raise_descriptor_limit();

// Ends the process with 0 after that time, if it is still there.
void exit_within(std::chrono::seconds time);

// Delivers SIGHUP, SIGINT and SIGTERM on a loop.
class Signals final : net::Loop::Watcher {
 public:
  // Call it before any thread is started, so that all inherit the mask.
  static void block();

  Signals(net::Loop& loop, std::function<void(int)> receiver);
  ~Signals() = default;

 private:
  void on_ready(std::uint32_t epoll_events) override;

  net::Descriptor descriptor_;
  std::function<void(int)> receiver_;
};

}  // namespace fairgate::gateway
