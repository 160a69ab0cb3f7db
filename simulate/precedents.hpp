// What requests of each kind have lately taken of the upstream. It stands in for what a log cannot
// say: the work of a request that was refused, and how long a watch replays.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "gateway/policy/kubernetes/recent.hpp"
#include "simulate/traffic.hpp"

namespace fairgate::simulate {

class Precedents {
 public:
  static constexpr std::size_t max_kinds = 32768;
  static constexpr std::size_t max_model_bytes = 512;

  void learn(const apf::Request& request, const Work& work);
  // Of the same caller if there are any, else of any caller.
  [[nodiscard]] std::optional<Work> recall(const apf::Request& request);
  // One that was refused before its body was read is taken to name its caller's last model.
  [[nodiscard]] std::string model_of(const Request& request);

 private:
  policy::Recent<std::size_t, Work> by_kind_{max_kinds};
  policy::Recent<std::size_t, std::string> models_{max_kinds};
};

}  // namespace fairgate::simulate
