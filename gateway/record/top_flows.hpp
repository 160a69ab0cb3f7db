// The flows with the most requests lately, in fixed memory. One worker adds; any thread reads.
//
// A flow hashes to a set of a few slots. A stranger takes one vote from the weakest there, and its
// place when none is left (Misra and Gries), so a crowd of small flows cannot push out a large one.
// A flow's counts are exact from when it took its slot, and so never too high.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "apf/units.hpp"

namespace fairgate::record {

struct FlowName {
  FlowName(std::string_view backend_name, std::string_view schema_name, std::string_view flow_name);

  std::string_view backend;
  std::string_view schema;
  std::string_view flow;
  std::size_t hash = 0;
};

struct Tally {
  std::uint64_t requests = 0;
  std::uint64_t refused = 0;
  Duration waited{};

  Tally& operator+=(const Tally& more);
};

struct FlowRow {
  std::string backend;
  std::string schema;
  std::string flow;
  Tally tally;
};

class TopFlows {
 public:
  static constexpr Duration period = std::chrono::seconds{10};  // It counts this and the last.
  static constexpr std::size_t longest_flow = 128;              // Bytes that are kept of a name.

  void add(const FlowName& name, const Tally& request, Instant now);

  // Adds up the workers' counts, and returns the `count` flows with the most requests.
  [[nodiscard]] static std::vector<FlowRow> top(std::span<const TopFlows> workers,
                                                std::size_t count, Instant now);

 private:
  struct Slot {
    std::size_t hash = 0;
    std::uint64_t votes = 0;
    std::int64_t period_number = 0;
    Tally earlier;
    FlowRow row;

    void catch_up(Instant now);
  };
  using Set = std::array<Slot, 4>;

  mutable std::mutex lock_;  // Contended only while a reader copies.
  std::array<Set, 64> sets_;
};

}  // namespace fairgate::record
