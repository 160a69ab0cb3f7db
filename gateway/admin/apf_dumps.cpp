#include "gateway/admin/apf_dumps.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace fairgate::admin {
namespace {

std::string escaped(std::string_view text) {
  std::string cell;
  for (const char c : text) {
    if (c < ' ' || c > '~' || c == ',' || c == '\\') {
      cell += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else {
      cell += c;
    }
  }
  return cell;
}

class TextTable {
 public:
  template <class... Cells>
  void add_row(const Cells&... cells) {
    rows_.emplace_back();
    extend_row(cells...);
  }

  template <class... Cells>
  void extend_row(const Cells&... cells) {
    (rows_.back().push_back(escaped(fmt::to_string(cells))), ...);
  }

  [[nodiscard]] std::string text(std::int64_t rows_left_out = 0) const {
    const std::vector<std::size_t> widths = column_widths();
    std::string out;
    for (const auto& row : rows_) {
      for (std::size_t column = 0; column + 1 < row.size(); ++column) {
        out += fmt::format("{:<{}}", row[column] + ", ", widths[column]);
      }
      out.append(row.back()).append("\n");
    }
    if (rows_left_out > 0) out += fmt::format("# {} more rows are not shown\n", rows_left_out);
    return out;
  }

 private:
  // Past the widest, one long cell sticks out instead of lengthening every row.
  [[nodiscard]] std::vector<std::size_t> column_widths() const {
    constexpr std::size_t narrowest = 8;
    constexpr std::size_t widest = 128;
    std::vector<std::size_t> widths(rows_.front().size(), narrowest);
    for (const auto& row : rows_) {
      for (std::size_t column = 0; column < row.size(); ++column) {
        widths[column] = std::clamp(row[column].size() + 2, widths[column], widest);
      }
    }
    return widths;
  }

  std::vector<std::vector<std::string>> rows_;
};

std::string seat_seconds(double work) { return fmt::format("{:.8f}ss", work); }

std::string go_duration(Duration duration) {
  const auto nanoseconds = static_cast<double>(duration.count());
  if (nanoseconds == 0 || nanoseconds >= 1e9) return fmt::format("{}s", nanoseconds / 1e9);
  return fmt::format("{}ms", nanoseconds / 1e6);
}

std::string rfc3339(Instant instant, const ClockPair& now) {
  const auto wall = now.wall + (instant - now.steady);
  const auto second = std::chrono::floor<std::chrono::seconds>(wall);
  return fmt::format("{:%FT%T}.{:09}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(second)),
                     Duration{wall - second}.count());
}

std::vector<apf::QueueRow> with_idle_queues(const apf::LevelContents& level) {
  std::vector<apf::QueueRow> rows(static_cast<std::size_t>(level.queue_count));
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i].index = static_cast<std::int32_t>(i);
  for (const apf::QueueRow& queue : level.queues) {
    if (queue.index < level.queue_count) {
      rows[static_cast<std::size_t>(queue.index)] = queue;
    } else if (queue.load != apf::Load{}) {
      rows.push_back(queue);
    }
  }
  return rows;
}

std::vector<apf::QueueRow> busy_queues(const apf::LevelContents& level) {
  std::vector<apf::QueueRow> rows = level.queues;
  std::erase_if(rows, [](const apf::QueueRow& queue) { return queue.load == apf::Load{}; });
  return rows;
}

}  // namespace

std::string dump_priority_levels(const apf::Report& report) {
  TextTable table;
  table.add_row("PriorityLevelName", "ActiveQueues", "IsIdle", "IsQuiescing", "WaitingRequests",
                "ExecutingRequests", "DispatchedRequests", "RejectedRequests", "TimedoutRequests",
                "CancelledRequests");
  for (const apf::LevelReport& level : report.levels) {
    const apf::Totals& totals = level.totals;
    const std::uint64_t cancelled = totals.timed_out + totals.left;
    table.add_row(level.spec.name, level.active_queues, level.load == apf::Load{}, level.quiescing,
                  level.load.waiting, level.load.executing, totals.dispatched,
                  totals.queue_full + totals.concurrency_limit + cancelled, totals.timed_out,
                  cancelled);
  }
  return table.text();
}

std::string dump_queues(std::span<const apf::LevelContents> levels) {
  TextTable table;
  table.add_row("PriorityLevelName", "Index", "PendingRequests", "ExecutingRequests", "SeatsInUse",
                "NextDispatchR", "InitialSeatsSum", "MaxSeatsSum", "TotalWorkSum");
  std::size_t room = max_dump_rows;
  std::int64_t left_out = 0;
  for (const apf::LevelContents& level : levels) {
    const auto count = static_cast<std::size_t>(level.queue_count);
    std::vector<apf::QueueRow> rows = count <= room ? with_idle_queues(level) : busy_queues(level);
    const std::size_t shown = std::min(rows.size(), room);
    left_out += static_cast<std::int64_t>(std::max(rows.size(), count) - shown);
    room -= shown;
    for (const apf::QueueRow& queue : std::span{rows}.first(shown)) {
      table.add_row(level.name, queue.index, queue.load.waiting, queue.load.executing,
                    queue.load.seats, seat_seconds(queue.next_start), queue.waiting_initial_seats,
                    queue.load.waiting_seats, seat_seconds(queue.waiting_work));
    }
  }
  return table.text(left_out);
}

std::string dump_requests(std::span<const apf::LevelContents> levels, bool details,
                          const ClockPair& now) {
  TextTable table;
  // The misspelling is the apiserver's, and scripts rely on it.
  table.add_row("PriorityLevelName", "FlowSchemaName", "QueueIndex", "RequestIndexInQueue",
                "FlowDistingsher", "ArriveTime", "InitialSeats", "FinalSeats", "AdditionalLatency",
                "StartTime");
  if (details) {
    table.extend_row("UserName", "Verb", "APIPath", "Namespace", "Name", "APIVersion", "Resource",
                     "SubResource");
  }
  std::int64_t left_out = 0;
  for (const apf::LevelContents& level : levels) {
    left_out += level.requests_left_out;
    for (const apf::RequestRow& row : level.requests) {
      table.add_row(level.name, row.schema, row.queue, row.position, row.distinguisher,
                    rfc3339(row.arrived, now), row.cost.initial_seats, row.cost.final_seats,
                    go_duration(row.cost.additional_latency),
                    row.position < 0 ? rfc3339(row.started, now) : "0001-01-01T00:00:00Z");
      if (!details) continue;
      const std::string group = row.api_group.empty() ? "" : row.api_group + "/";
      table.extend_row(row.user, row.verb, row.path, row.namespace_name, row.name,
                       group + row.api_version, row.resource, row.subresource);
    }
  }
  return table.text(left_out);
}

}  // namespace fairgate::admin
