// What became of the requests of a simulation, by level, flow and caller, and over time.
// Its memory is bounded, however many requests there are.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "apf/units.hpp"

namespace fairgate::simulate {

// Durations, each kept to within 1%.
class Waits {
 public:
  void add(Duration wait);
  // The least wait that this share of them does not exceed; zero if there are none.
  [[nodiscard]] Duration quantile(double share) const;

 private:
  struct Bucket {
    std::uint64_t count = 0;
    Duration longest{};
  };
  std::map<int, Bucket> buckets_;  // By logarithm; at most 2500.
  std::uint64_t count_ = 0;
};

// One step of time.
struct Point {
  std::uint32_t served = 0;
  std::uint32_t refused = 0;
  std::int32_t seats = 0;    // The most at once.
  std::int32_t waiting = 0;  // Likewise.
  float longest_wait = 0;    // In seconds, of those served.
};

// Why a request was not served: the value of X-Fairgate-Rejected, and the RateLimit if it was one.
using Cause = std::pair<std::string_view, std::string>;

struct Row {
  std::array<std::string, 4> name;  // Backend, level, schema and flow; or just the caller.
  bool is_rest = false;             // It stands for all that found the table full.
  std::uint64_t served = 0;
  std::uint64_t refused = 0;
  std::map<Cause, std::uint64_t> causes;
  std::uint64_t preempted = 0;
  std::int64_t tokens = 0;
  Waits waits;  // Of those served.
  std::int32_t seats = 0;
  std::int32_t peak_seats = 0;
  std::int32_t waiting = 0;
  std::vector<Point> points;  // Up to its last change. A caller has none.
};

class Tally {
 public:
  static constexpr std::size_t max_rows = 20'000;  // Of flows, and of callers.
  static constexpr std::size_t max_name_bytes = 512;
  static constexpr std::size_t max_points = 160;

  using Name = std::array<std::string_view, 4>;
  using Table = std::unordered_map<std::string, Row>;
  // The rows that one request counts in.
  using Account = std::array<Row*, 4>;

  [[nodiscard]] Account account(const Name& flow, std::string_view caller);

  // Time starts with the first call, and never steps back.
  void advance(Instant now);
  void count_load(const Account& account, std::int32_t seats, std::int32_t waiting);
  void count_served(const Account& account, Duration wait, std::int64_t tokens);
  void count_refused(const Account& account, const Cause& cause);
  static void count_preempted(const Account& account);

  [[nodiscard]] const Row& total() const { return total_; }
  [[nodiscard]] const Table& levels() const { return levels_; }
  [[nodiscard]] const Table& flows() const { return flows_; }
  [[nodiscard]] const Table& callers() const { return callers_; }
  [[nodiscard]] Instant start() const { return start_; }
  [[nodiscard]] Duration length() const { return length_; }
  [[nodiscard]] Duration step() const { return step_; }

 private:
  [[nodiscard]] Row& row_of(Table& table, const Name& name, std::size_t parts_of_rest);
  [[nodiscard]] Point& point_of(Row& row) const;
  void each_point(const Account& account, auto&& use);
  void double_step();

  Row total_;
  Table levels_;
  Table flows_;
  Table callers_;
  std::string key_;
  Instant start_ = Instant::min();
  Duration length_{};
  Duration step_ = Duration{std::chrono::seconds{1}} / 128;
};

}  // namespace fairgate::simulate
