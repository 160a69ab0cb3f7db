// The APF metrics and dumps, made from a real scheduler's state.
#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "apf/hand.hpp"
#include "gateway/admin/apf_dumps.hpp"
#include "gateway/admin/apf_metrics.hpp"
#include "test/apf/simulation.hpp"
#include "test/support/catch.hpp"

namespace fairgate::admin {
namespace {

using namespace apf::test;
using Strings = std::vector<std::string>;
using FamilyList = std::vector<prometheus::MetricFamily>;

Strings split(const std::string& text, char separator) {
  Strings parts;
  std::istringstream stream{text};
  for (std::string part; std::getline(stream, part, separator);) {
    parts.push_back(part.erase(0, part.find_first_not_of(' ')));
  }
  return parts;
}

// Two seats and two queues of two. One write has finished; of six lists, two run and four wait.
struct BusyLevel : Simulation {
  BusyLevel() : Simulation{apf::Mode::kubernetes, {queue_level("main", 1, 0, {2, 2, 2})}, 2} {
    add({.flow = "ann", .cost = {.watchers = 3}}, 1);
    run_for(1s);
    add({.flow = "ann", .service = 1h, .request = {.verb = "list"}}, 7);
  }
};

const prometheus::MetricFamily& family(const FamilyList& families, const std::string& name) {
  const auto found = std::find_if(families.begin(), families.end(),
                                  [&](const auto& candidate) { return candidate.name == name; });
  REQUIRE(found != families.end());
  return *found;
}

FamilyList apf_metrics(const std::vector<std::pair<std::string, apf::Report>>& backends) {
  admin::Families families;
  for (const auto& [name, report] : backends) {
    add_apf_metrics(Series{families}.with("backend", name), report);
  }
  return flatten(std::move(families));
}

TEST_CASE("every metric of the apiserver has its name, type, labels and buckets") {
  BusyLevel sim;
  const FamilyList families = apf_metrics({{"llama", sim.scheduler.report(sim.now)}});
  const std::map<std::string, prometheus::MetricType> types{
      {"counter", prometheus::MetricType::Counter},
      {"gauge", prometheus::MetricType::Gauge},
      {"histogram", prometheus::MetricType::Histogram}};

  std::ifstream file{FAIRGATE_SOURCE_DIR "/test/data/apf/metrics.tsv"};
  std::string line;
  std::getline(file, line);
  int rows = 0;
  for (; std::getline(file, line); ++rows) {
    const Strings cells = split(line, '\t');
    CAPTURE(cells[0]);
    const auto& found = family(families, cells[0]);
    CHECK(found.type == types.at(cells[1]));
    std::set<std::string> want_labels{"backend"};
    if (cells[2] != "-") {
      for (const std::string& label : split(cells[2], ',')) want_labels.insert(label);
    }
    std::vector<double> want_bounds;
    if (cells[3] != "-") {
      for (const auto& bound : split(cells[3] + ",inf", ','))
        want_bounds.push_back(std::stod(bound));
    }
    for (const auto& series : found.metric) {
      std::set<std::string> labels;
      for (const auto& label : series.label) labels.insert(label.name);
      CHECK(labels == want_labels);
      std::vector<double> bounds(series.histogram.bucket.size());
      std::transform(series.histogram.bucket.begin(), series.histogram.bucket.end(), bounds.begin(),
                     [](const auto& bucket) { return bucket.upper_bound; });
      CHECK(bounds == want_bounds);
    }
  }
  CHECK(rows == 34);
}

TEST_CASE("the metrics count what happened") {
  BusyLevel sim;
  const apf::Report report = sim.scheduler.report(sim.now);
  const FamilyList families = apf_metrics({{"a", report}, {"b", report}});
  const auto first = [&](const std::string& name) {
    return family(families, "apiserver_flowcontrol_" + name).metric.at(0);
  };
  CHECK(first("current_executing_seats").gauge.value == 2);
  CHECK(first("current_inqueue_requests").gauge.value == 4);
  CHECK(first("current_limit_seats").gauge.value == 2);
  CHECK(first("dispatched_requests_total").counter.value == 3);
  CHECK(first("rejected_requests_total").counter.value == 1);
  CHECK(first("request_queue_length_after_enqueue").histogram.sample_sum == 9);
  CHECK(first("work_estimated_seats").histogram.bucket.back().cumulative_count == 8);
  CHECK(first("demand_seats").histogram.sample_count == 1'000'000'000);
  CHECK(family(families, "fairgate_backend_saturation").metric.at(1).gauge.value == 3);
}

TEST_CASE("the dumps have the apiserver's layout") {
  BusyLevel sim;
  CHECK(split(dump_priority_levels(sim.scheduler.report(sim.now)), '\n').at(1) ==
        "main,              2,            false,  false,       4,               2,                 "
        "3,                  1,                0,                0");

  const auto contents = sim.scheduler.contents(max_dump_rows);
  const Strings queues = split(dump_queues(contents), '\n');
  REQUIRE(queues.size() == 3);
  const Strings queue = split(queues[2], ',');
  CHECK(queue == Strings{"main", "1", "2", "1", "1", queue.at(5), "2", "2", "0.00600000ss"});

  const ClockPair now{sim.now, std::chrono::system_clock::time_point{24h + 1500us}};
  const Strings requests = split(dump_requests(contents, false, now), '\n');
  REQUIRE(requests.size() == 7);
  // The second arrival at the level starts at the second card of its hand.
  const std::string first_queue =
      std::to_string(apf::deal(apf::flow_hash("main", "ann"), {2, 2})[1]);
  const std::string time = "1970-01-02T00:00:00.001500000Z";
  CHECK(split(requests[1], ',') ==
        Strings{"main", "main", first_queue, "-1", "ann", time, "1", "0", "0s", time});
  CHECK(split(requests[6], ',') ==
        Strings{"main", "main", "1", "1", "ann", time, "1", "0", "0s", "0001-01-01T00:00:00Z"});
}

TEST_CASE("a caller's text makes no row or column of its own") {
  Simulation sim{apf::Mode::kubernetes, {{.name = "main"}}, 2};
  const std::string path(5000, 'x');
  sim.add({.cost = {.final_seats = 1, .additional_latency = 7500us},
           .request = {.user = "a,b\r\n\\\xff",
                       .path = path,
                       .api_group = "apps",
                       .api_version = "v1",
                       .subresource = "scale"}},
          1);
  const Strings rows = split(dump_requests(sim.scheduler.contents(10), true, {}), '\n');
  REQUIRE(rows.size() == 2);
  const Strings cells = split(rows[1], ',');
  REQUIRE(cells.size() == split(rows[0], ',').size());
  CHECK(cells[2] == "-1");
  CHECK(cells[8] == "7.5ms");
  CHECK(cells[10] == R"(a\x2cb\x0d\x0a\x5c\xff)");
  CHECK(cells[12].size() == apf::RequestRow::longest_text);
  CHECK(cells[15] == "apps/v1");
}

TEST_CASE("a dump that would be too long says how much it leaves out") {
  Simulation sim{apf::Mode::kubernetes, {queue_level("main", 1, 0, {10'000'000, 1, 50})}, 2};
  sim.add({}, 10);
  const auto contents = sim.scheduler.contents(3);
  CHECK(split(dump_queues(contents), '\n').at(2) == "# 9999999 more rows are not shown");
  CHECK(split(dump_requests(contents, false, {}), '\n').at(4) == "# 7 more rows are not shown");
}

}  // namespace
}  // namespace fairgate::admin
