// A simulated batching engine. It has a fixed number of slots and a first-come queue behind them.
// Each step gives every running sequence one token, and takes longer the more of them there are.
#pragma once

#include <list>
#include <string>

#include "test/bench/tool/loop.hpp"

namespace fairgate::bench {

class Sequence {
 public:
  virtual ~Sequence() = default;
  // Returns whether the sequence wants another.
  virtual bool on_token() = 0;
};

class Engine {
 public:
  struct Shape {
    std::size_t slots;
    Seconds step;
    Seconds step_per_sequence;
  };

  Engine(Loop& loop, Shape shape) : loop_{loop}, shape_{shape} {}

  // A sequence stays alive until it wants no more tokens or is cancelled.
  void submit(Sequence& sequence);
  void cancel(Sequence& sequence);
  // The gauges of vLLM, as Prometheus text.
  [[nodiscard]] std::string metrics() const;

 private:
  void begin_step();
  void end_step();

  Loop& loop_;
  Shape shape_;
  bool stepping_ = false;
  std::list<Sequence*> running_;
  std::list<Sequence*> waiting_;
};

}  // namespace fairgate::bench
