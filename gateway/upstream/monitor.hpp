// Asks every backend's servers about their health and load, on connections of its own, and keeps
// each backend's seats in step with the answers. Make it before its loop runs, and keep it until
// that has stopped.
#pragma once

#include <map>
#include <memory>

#include "gateway/snapshot.hpp"

namespace fairgate::upstream {

class Monitor {
 public:
  Monitor(const gateway::State& state, net::Loop& loop);

 private:
  class Watch;
  using Watches =
      std::map<std::pair<gateway::BackendState*, std::uint32_t>, std::shared_ptr<Watch>>;

  void tick();

  const gateway::State& state_;
  Pool pool_;
  net::Timer timer_;
  Watches watches_;  // By backend and server.
};

}  // namespace fairgate::upstream
