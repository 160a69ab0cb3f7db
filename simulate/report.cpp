#include "simulate/report.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <tuple>

#include "apf/report.hpp"
#include "gateway/policy/seating.hpp"

namespace fairgate::simulate {
namespace {

using namespace std::chrono_literals;
using Labels = std::initializer_list<const char*>;

constexpr std::size_t plotted_flows = 200;

double milliseconds(Duration duration) { return std::round(apf::to_seconds(duration) * 1e6) / 1e3; }

Json figures_of(const Row& row) {
  Json reasons = Json::array();
  for (const auto& [cause, count] : row.causes) {
    Json& reason = reasons.emplace_back(Json{{"reason", cause.first}, {"count", count}});
    if (!cause.second.empty()) reason["limit"] = cause.second;
  }
  return {{"served", row.served},
          {"refused", row.refused},
          {"reasons", std::move(reasons)},
          {"waitP50Ms", milliseconds(row.waits.quantile(0.5))},
          {"waitP99Ms", milliseconds(row.waits.quantile(0.99))},
          {"peakSeats", row.peak_seats},
          {"tokens", row.tokens},
          {"preempted", row.preempted}};
}

Json series_of(const Row& row, const Tally& tally) {
  std::vector<Point> points = row.points;
  points.resize(static_cast<std::size_t>(tally.length() / tally.step()) + 1);
  const auto column = [&](auto&& value_of) {
    Json values = Json::array();
    for (const Point& point : points) values.push_back(std::invoke(value_of, point));
    return values;
  };
  const auto wait = [](const Point& point) { return std::round(point.longest_wait * 1e4) / 10; };
  return {{"served", column(&Point::served)},
          {"refused", column(&Point::refused)},
          {"seats", column(&Point::seats)},
          {"waiting", column(&Point::waiting)},
          {"longestWaitMs", column(wait)}};
}

Json name_of(const Row& row, Labels labels) {
  Json name;
  for (std::size_t i = 0; const char* label : labels) name[label] = row.name[i++];
  if (row.is_rest) name["others"] = true;
  return name;
}

// Those with the most refusals come first, then the busiest.
Json rows_of(const Tally::Table& table, Labels labels, const Tally& tally, std::size_t plotted) {
  std::vector<const Row*> rows;
  rows.reserve(table.size());
  for (const auto& [key, row] : table) rows.push_back(&row);
  std::ranges::sort(rows, [](const Row* a, const Row* b) {
    return std::tie(b->refused, b->served, a->name) < std::tie(a->refused, a->served, b->name);
  });

  Json list = Json::array();
  for (const Row* row : rows) {
    Json& item = list.emplace_back(name_of(*row, labels));
    item.update(figures_of(*row));
    if (list.size() <= plotted) item["series"] = series_of(*row, tally);
  }
  return list;
}

Json to_json(const Run& run) {
  const Tally& tally = run.simulation.tally();
  Json backends = Json::array();
  for (const config::Backend& backend : run.simulation.config().backends) {
    backends.push_back({{"name", backend.name},
                        {"protocol", config::name_of(backend.protocol)},
                        {"seats", policy::seats_of(backend, 1)}});
  }
  return {{"configuration", run.configuration},
          {"backends", std::move(backends)},
          {"seconds", apf::to_seconds(tally.length())},
          {"stepSeconds", apf::to_seconds(tally.step())},
          {"total", figures_of(tally.total())},
          {"levels", rows_of(tally.levels(), {"backend", "level"}, tally, Tally::max_rows)},
          {"flows", rows_of(tally.flows(), {"backend", "level", "flowSchema", "flow"}, tally,
                            plotted_flows)},
          {"callers", rows_of(tally.callers(), {"caller"}, tally, 0)}};
}

// How much better a caller fares, from -1 to 1: by how many of its requests are served or, if that
// is within 1% and so the same, by a p99 wait that differs by a tenth and by 10 ms.
double gain_of(const Row& before, const Row& after) {
  const auto share = [](auto from, auto to) { return (to - from) / std::max({from, to, 1.0}); };
  const double served =
      share(static_cast<double>(before.served), static_cast<double>(after.served));
  if (std::abs(served) >= 0.01) return served;
  const double was = milliseconds(before.waits.quantile(0.99));
  const double is = milliseconds(after.waits.quantile(0.99));
  return std::abs(was - is) >= std::max(10.0, was / 10) ? share(is, was) / 100 : 0;
}

// By caller, since a caller's level and flow may differ between configurations.
Json changes_of(const Tally& before, const Tally& after) {
  std::vector<std::tuple<double, const Row*, const Row*>> changes;
  for (const auto& [key, row] : before.callers()) {
    const auto other = after.callers().find(key);
    const double gain = other != after.callers().end() ? gain_of(row, other->second) : 0;
    if (gain != 0) changes.emplace_back(gain, &row, &other->second);
  }
  std::ranges::sort(changes, {}, [](const auto& change) {
    return std::pair{-std::abs(std::get<0>(change)),
                     std::string_view{std::get<1>(change)->name[0]}};
  });

  Json list = Json::array();
  for (const auto& [gain, was, is] : changes) {
    Json& item = list.emplace_back(name_of(*was, {"caller"}));
    item.update({{"verdict", gain > 0 ? "gains" : "loses"},
                 {"before", figures_of(*was)},
                 {"after", figures_of(*is)}});
  }
  return list;
}

Json to_json(const Reading& reading, Instant start) {
  Json named = Json::array();
  for (const Reading::BadLine& bad : reading.first_damaged) {
    named.push_back({{"file", bad.file}, {"line", bad.line}, {"problem", bad.problem}});
  }
  const auto since_epoch = start.time_since_epoch();
  return {{"start", fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(std::time_t{since_epoch / 1s}),
                                since_epoch % 1s / 1ms)},
          {"lines", reading.lines},
          {"damaged", reading.damaged},
          {"firstDamaged", std::move(named)},
          {"late", reading.late},
          {"untimed", reading.untimed}};
}

// What limits the worth of these figures.
Json notes_on(std::span<const Run> runs, const Reading* reading) {
  Json notes = Json::array();
  const auto note = [&](bool applies, const std::string& text) {
    if (applies && std::ranges::count(notes, Json(text)) == 0) notes.push_back(text);
  };
  for (const Run& run : runs) {
    for (const config::Backend& backend : run.simulation.config().backends) {
      note(backend.seats.kind == config::Seats::Kind::automatic,
           fmt::format("Backend {} finds its seats by itself; this takes {}. Give --seats.",
                       backend.name, policy::seats_of(backend, 1)));
    }
    note(run.simulation.replicas() > 1,
         "The replicas are simulated as one gateway that has all the seats and all the traffic.");
  }
  if (reading == nullptr) return notes;
  note(reading->from_audit, "An audit log has no reply sizes, so every list takes one seat.");
  note(reading->damaged > 0, fmt::format("Damaged lines, left out: {}.", reading->damaged));
  note(reading->untimed > 0,
       fmt::format("Requests that were refused, and are timed by others like them: {}.",
                   reading->untimed));
  note(reading->late > 0,
       fmt::format("Long requests that were logged too late to start on time: {}.", reading->late));
  return notes;
}

}  // namespace

Json report_of(std::span<const Run> runs, const Reading* reading) {
  const Tally& first = runs.front().simulation.tally();
  Json report = {{"apiVersion", "fairgate/v1"}, {"kind", "Simulation"}};
  if (reading != nullptr) report["log"] = to_json(*reading, first.start());
  report["notes"] = notes_on(runs, reading);
  for (const Run& run : runs) report["runs"].push_back(to_json(run));
  if (runs.size() > 1) report["changes"] = changes_of(first, runs.back().simulation.tally());
  return report;
}

std::string json_text(const Json& report) {
  return report.dump(-1, ' ', true, Json::error_handler_t::replace);
}

std::string html_page(const Json& report) {
  constexpr std::string_view page{
#include "simulate/page.inc"
  };
  constexpr std::string_view mark = "REPORT";
  const std::size_t at = page.find(mark);
  std::string html{page.substr(0, at)};
  // With no `<`, no caller's name can end the script element that holds the report.
  for (const char c : json_text(report)) c == '<' ? html += "\\u003c" : html += c;
  return html.append(page.substr(at + mark.size()));
}

}  // namespace fairgate::simulate
