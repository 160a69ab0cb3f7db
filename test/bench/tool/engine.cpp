#include "test/bench/tool/engine.hpp"

#include <fmt/core.h>

namespace fairgate::bench {

void Engine::submit(Sequence& sequence) {
  waiting_.push_back(&sequence);
  if (!stepping_) begin_step();
}

void Engine::cancel(Sequence& sequence) {
  running_.remove(&sequence);
  waiting_.remove(&sequence);
}

std::string Engine::metrics() const {
  const auto gauge = [](const char* name, auto value) {
    return fmt::format("# TYPE vllm:{0} gauge\nvllm:{0}{{model_name=\"bench\"}} {1}\n", name,
                       value);
  };
  // The slots run out well before the cache does.
  const double cache =
      0.5 * static_cast<double>(running_.size()) / static_cast<double>(shape_.slots);
  return gauge("num_requests_running", running_.size()) +
         gauge("num_requests_waiting", waiting_.size()) + gauge("kv_cache_usage_perc", cache);
}

void Engine::begin_step() {
  while (running_.size() < shape_.slots && !waiting_.empty()) {
    running_.splice(running_.end(), waiting_, waiting_.begin());
  }
  stepping_ = !running_.empty();
  if (!stepping_) return;
  loop_.after(shape_.step + shape_.step_per_sequence * running_.size(), [this] { end_step(); });
}

void Engine::end_step() {
  running_.remove_if([](Sequence* sequence) { return !sequence->on_token(); });
  begin_step();
}

}  // namespace fairgate::bench
