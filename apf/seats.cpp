#include "apf/seats.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <unordered_map>

namespace fairgate::apf {
namespace {

constexpr std::int32_t most_seats = std::numeric_limits<std::int32_t>::max();

std::int32_t saturate(std::int64_t seats) {
  return static_cast<std::int32_t>(std::min<std::int64_t>(seats, most_seats));
}

std::int64_t percent_of(std::int64_t seats, std::int64_t percent) {
  return (seats * percent + 50) / 100;
}

// Takes back what rounding up added, one seat at a time from the level that is furthest above its
// exact share. A level's only seat goes last.
void trim_to_total(std::vector<std::int64_t>& nominals, std::span<const PriorityLevel> levels,
                   std::int64_t total, std::int64_t all_shares) {
  const auto surplus = [&](std::size_t i) {
    const double exact =
        static_cast<double>(total * levels[i].shares) / static_cast<double>(all_shares);
    return std::pair{std::min<std::int64_t>(nominals[i], 2),
                     static_cast<double>(nominals[i]) - exact};
  };
  const auto by_surplus = [&](std::size_t a, std::size_t b) {
    return std::pair{surplus(a), a} < std::pair{surplus(b), b};
  };
  std::vector<std::size_t> heap(levels.size());
  std::iota(heap.begin(), heap.end(), 0);
  std::make_heap(heap.begin(), heap.end(), by_surplus);
  for (auto sum = std::reduce(nominals.begin(), nominals.end()); sum > total; --sum) {
    std::pop_heap(heap.begin(), heap.end(), by_surplus);
    --nominals[heap.back()];
    std::push_heap(heap.begin(), heap.end(), by_surplus);
  }
}

std::vector<std::int64_t> nominal_seats(std::span<const PriorityLevel> levels, std::int64_t total,
                                        Mode mode) {
  std::vector<std::int64_t> nominals(levels.size());
  std::int64_t all_shares = 0;
  for (const PriorityLevel& level : levels) all_shares += level.shares;
  if (all_shares == 0) return nominals;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    nominals[i] = (total * levels[i].shares + all_shares - 1) / all_shares;
  }
  if (mode == Mode::inference) trim_to_total(nominals, levels, total, all_shares);
  return nominals;
}

}  // namespace

std::vector<SeatLimits> seat_limits(std::span<const PriorityLevel> levels, std::int32_t total,
                                    Mode mode) {
  const std::vector<std::int64_t> nominals = nominal_seats(levels, total, mode);
  std::vector<SeatLimits> limits;
  limits.reserve(levels.size());
  for (std::size_t i = 0; i < levels.size(); ++i) {
    const std::int64_t nominal = nominals[i];
    const std::optional<std::int32_t> borrowing = levels[i].borrowing_limit_percent;
    const std::int64_t upper = nominal + (borrowing ? percent_of(nominal, *borrowing) : total);
    limits.push_back({
        .nominal = saturate(nominal),
        .lower = saturate(nominal - percent_of(nominal, levels[i].lendable_percent)),
        .upper = saturate(mode == Mode::inference ? std::min<std::int64_t>(upper, total) : upper),
    });
  }
  return limits;
}

std::int32_t lendable_seats(std::span<const SeatLimits> limits, std::int32_t total) {
  std::int64_t nominal = 0;
  std::int64_t lower = 0;
  for (const SeatLimits& level : limits) {
    nominal += level.nominal;
    lower += level.lower;
  }
  return saturate(std::max<std::int64_t>(nominal, total) - lower);
}

std::int32_t width_cap(const PriorityLevel& level, std::int32_t nominal) {
  if (!level.queuing) return most_seats;
  const std::int32_t fifteen_percent = saturate((std::int64_t{nominal} * 15 + 99) / 100);
  return std::max(1, std::min(fifteen_percent, nominal / level.queuing->hand_size));
}

std::int64_t open_requests_per_flow(const PriorityLevel& level, std::int32_t seats) {
  if (!level.queuing) return seats;
  return seats + std::int64_t{level.queuing->hand_size} * level.queuing->queue_length_limit;
}

double same_hand_odds(const Queuing& queuing) {
  double odds = 1;
  for (std::int32_t dealt = 0; dealt < queuing.hand_size; ++dealt) {
    odds *= static_cast<double>(queuing.hand_size - dealt) / (queuing.queues - dealt);
  }
  return odds;
}

Objects objects_for_backend(std::span<const FlowSchema> schemas,
                            std::span<const PriorityLevel> levels, std::string_view backend) {
  Objects objects;
  std::unordered_map<std::string_view, bool> used_here;
  for (const FlowSchema& schema : schemas) {
    const auto& named = schema.backends;
    const bool applies = named.empty() || std::count(named.begin(), named.end(), backend) > 0;
    used_here[schema.level] |= applies;
    if (applies) objects.schemas.push_back(schema);
  }
  for (const PriorityLevel& level : levels) {
    const auto use = used_here.find(level.name);
    if (use == used_here.end() || use->second) objects.levels.push_back(level);
  }
  return objects;
}

}  // namespace fairgate::apf
