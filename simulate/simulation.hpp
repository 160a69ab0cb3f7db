// One gateway on virtual time. It stands where `serve` has sockets and timers, and an upstream that
// takes as long as each request says. Every decision is left to gateway/policy.
#pragma once

#include <cstdint>
#include <memory>

#include "config/config.hpp"
#include "simulate/tally.hpp"
#include "simulate/traffic.hpp"

namespace fairgate::simulate {

class Simulation {
 public:
  explicit Simulation(config::Config config);
  ~Simulation();

  // Runs what is due before the event, then the event.
  void feed(const Event& event);
  // Runs the next thing that is due. False once every request has been served or refused.
  bool step();

  [[nodiscard]] const Tally& tally() const;
  [[nodiscard]] const config::Config& config() const;
  [[nodiscard]] std::int32_t replicas() const { return replicas_; }  // That it stands for.

 private:
  class Engine;
  std::int32_t replicas_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace fairgate::simulate
