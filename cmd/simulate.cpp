// `fairgate simulate`: feeds logs or a workload to one or two configurations, and reports.
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <deque>
#include <fstream>
#include <system_error>

#include "cmd/commands.hpp"
#include "simulate/report.hpp"
#include "simulate/workload.hpp"

namespace fairgate::cmd {
namespace {

using namespace std::chrono_literals;
using simulate::Json;
using simulate::Simulation;

constexpr std::size_t printed_rows = 30;

// One line on a terminal that is rewritten now and then, and erased at the end.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  ~Progress() {
    if (shown_) std::fputs("\r\033[K", stderr);
  }

  void tick(const simulate::Source& source, const simulate::Tally& tally) {
    if (!on_terminal_ || ++ticks_ % 1024 != 0) return;
    const Instant now = std::chrono::steady_clock::now();
    if (now < next_) return;
    next_ = now + 100ms;
    shown_ = true;
    const std::optional<double> share = source.progress();
    fmt::print(stderr, "\r\033[K{}{} requests in {} s of virtual time",
               share ? fmt::format("{:.0f}%, ", *share * 100) : "",
               tally.total().served + tally.total().refused, tally.length() / 1s);
  }

 private:
  bool on_terminal_ = isatty(STDERR_FILENO) == 1;
  bool shown_ = false;
  std::uint64_t ticks_ = 0;
  Instant next_;
};

void run_to_end(simulate::Source& source, std::deque<Simulation>& simulations) {
  Progress progress;
  while (const auto event = source.next()) {
    for (Simulation& simulation : simulations) simulation.feed(*event);
    progress.tick(source, simulations.front().tally());
  }
  for (Simulation& simulation : simulations) {
    while (simulation.step()) progress.tick(source, simulation.tally());
  }
}

// A name that is not plain ASCII is shown as JSON, so that it cannot steer a terminal.
std::string shown(const Json& name) {
  std::string quoted = simulate::json_text(name);
  if (quoted.find('\\') != std::string::npos) return quoted;
  return quoted.size() > 2 ? name.get<std::string>() : "-";
}

std::string last_name(const Json& row, const char* key) {
  return row.contains("others") ? "(others)" : shown(row[key]);
}

std::string count_text(const Json& count) { return count.dump(); }

std::string wait_text(const Json& wait) {
  const double ms = wait;
  if (ms >= 1000) return fmt::format("{:.2f}s", ms / 1000);
  return ms == 0 ? "0" : fmt::format("{:.{}f}ms", ms, ms < 10 ? 1 : 0);
}

struct Figure {
  const char* heading;
  const char* key;
  std::string (*text)(const Json&);
};

constexpr auto figures = std::to_array<Figure>({{"SERVED", "served", count_text},
                                                {"REFUSED", "refused", count_text},
                                                {"WAIT P50", "waitP50Ms", wait_text},
                                                {"WAIT P99", "waitP99Ms", wait_text},
                                                {"PEAK SEATS", "peakSeats", count_text}});

std::string reasons_of(const Json& row) {
  std::vector<std::string> parts;
  for (const Json& reason : row["reasons"]) {
    const std::string limit = reason.contains("limit") ? " (" + shown(reason["limit"]) + ")" : "";
    parts.push_back(shown(reason["reason"]) + limit + " " + count_text(reason["count"]));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

// The columns that `names_of` gives, then the figures, and why requests were refused.
void print_rows(Row headings, const Json& rows, auto&& names_of, auto&& figure_of) {
  const std::string alignments = std::string(headings.size(), '<') + ">>>>><";
  for (const Figure& figure : figures) headings.emplace_back(figure.heading);
  headings.emplace_back("WHY REFUSED");
  std::vector<Row> table{std::move(headings)};
  for (const Json& row : rows) {
    if (table.size() > printed_rows) break;
    Row& cells = table.emplace_back(names_of(row));
    for (const Figure& figure : figures) cells.push_back(figure_of(row, figure));
    cells.push_back(reasons_of(row.contains("after") ? row["after"] : row));
  }
  fmt::print("\n");
  print_table(alignments, table);
  if (rows.size() > printed_rows) {
    fmt::print("  and {} more, which -o json lists\n", rows.size() - printed_rows);
  }
}

void print_run(const Json& run) {
  const Json& total = run["total"];
  fmt::print("{}: {} served and {} refused in {:.1f} s\n", run["configuration"].get<std::string>(),
             count_text(total["served"]), count_text(total["refused"]),
             run["seconds"].get<double>());
  for (const Json& backend : run["backends"]) {
    fmt::print("  Backend {} ({}) has {} seats\n", shown(backend["name"]),
               shown(backend["protocol"]), count_text(backend["seats"]));
  }
  if (total["preempted"] > 0) {
    fmt::print("  Preempted and queued again: {}\n", count_text(total["preempted"]));
  }

  const auto level_of = [&](const Json& row) {
    return (run["backends"].size() > 1 ? shown(row["backend"]) + "/" : "") + shown(row["level"]);
  };
  const auto level_names = [&](const Json& row) { return Row{level_of(row)}; };
  const auto flow_names = [&](const Json& row) {
    return Row{level_of(row), shown(row["flowSchema"]), last_name(row, "flow")};
  };
  const auto plain = [](const Json& row, const Figure& figure) {
    return figure.text(row[figure.key]);
  };
  print_rows({"LEVEL"}, run["levels"], level_names, plain);
  print_rows({"LEVEL", "FLOW SCHEMA", "FLOW"}, run["flows"], flow_names, plain);
}

void print_changes(const Json& changes) {
  if (changes.empty()) return fmt::print("\nNobody gains or loses under the second.\n");
  const auto names = [](const Json& row) {
    return Row{last_name(row, "caller"), shown(row["verdict"])};
  };
  const auto both = [](const Json& row, const Figure& figure) {
    return figure.text(row["before"][figure.key]) + " -> " + figure.text(row["after"][figure.key]);
  };
  fmt::print("\nWho gains and who loses under the second:\n");
  print_rows({"CALLER", ""}, changes, names, both);
}

void print_report(const Json& report) {
  for (const Json& run : report["runs"]) {
    if (&run != &report["runs"].front()) fmt::print("\n");
    print_run(run);
  }
  if (report.contains("changes")) print_changes(report["changes"]);
  if (!report["notes"].empty()) fmt::print("\n");
  for (const Json& note : report["notes"]) fmt::print("{}\n", note.get<std::string>());
}

void print_damage(const simulate::Reading& reading) {
  for (const auto& [file, line, problem] : reading.first_damaged) {
    fmt::print(stderr, "{}:{}: warning: left out: {}\n", file, line, problem);
  }
  if (const std::uint64_t more = reading.damaged - reading.first_damaged.size(); more > 0) {
    fmt::print(stderr, "warning: {} more lines are left out\n", more);
  }
}

void write_page(const std::string& path, const Json& report) {
  std::ofstream file{path};
  if (!(file << simulate::html_page(report)).flush()) {
    throw std::system_error{errno, std::generic_category(), "cannot write " + path};
  }
}

std::string name_of(const config::Options& options) {
  if (options.paths.empty()) return options.cluster_objects ? "The cluster" : "The defaults";
  return fmt::format("{}", fmt::join(options.paths, ", "));
}

std::unique_ptr<simulate::Source> open_source(const SimulateOptions& simulating) {
  if (!simulating.logs.empty()) return std::make_unique<simulate::Replay>(simulating.logs);
  config::Diagnostics diagnostics;
  auto workload = simulate::Workload::read(simulating.workload, diagnostics);
  fmt::print(stderr, "{}", config::render(diagnostics));
  return workload;
}

}  // namespace

int run_simulation(const config::Options& options, const SimulateOptions& simulating,
                   Output output) {
  refuse_to_overwrite("--html", simulating.html, simulating.logs);
  refuse_to_overwrite("--html", simulating.html, {simulating.workload});
  const std::unique_ptr<simulate::Source> source = open_source(simulating);
  if (!source) return 1;
  const auto* replay = dynamic_cast<const simulate::Replay*>(source.get());
  const simulate::Reading* reading = replay != nullptr ? &replay->reading() : nullptr;

  std::vector<config::Options> variants(simulating.compare.empty() ? 1 : 2, options);
  if (!simulating.compare.empty()) variants.back().paths = simulating.compare;
  std::deque<Simulation> simulations;
  std::vector<simulate::Run> runs;
  for (config::Options& variant : variants) {
    variant.assume_kubernetes = reading != nullptr && reading->from_audit;
    config::Loaded loaded = load_and_report(variant);
    if (!loaded.config) return 1;
    refuse_to_overwrite("--html", simulating.html, loaded.files);
    runs.push_back({name_of(variant), simulations.emplace_back(std::move(*loaded.config))});
  }

  run_to_end(*source, simulations);
  if (reading != nullptr) print_damage(*reading);
  if (simulations.front().tally().flows().empty()) {
    fmt::print(stderr,
               "error: there is no request to simulate\n  fix: a log needs one JSON object a line, "
               "in UTF-8, and an audit log the stage ResponseComplete\n");
    return 1;
  }

  const Json report = simulate::report_of(runs, reading);
  if (output == Output::text) print_report(report);
  if (output == Output::json) fmt::print("{}\n", simulate::json_text(report));
  // Last, so that a path that cannot be written does not cost the report.
  if (!simulating.html.empty()) write_page(simulating.html, report);
  return 0;
}

}  // namespace fairgate::cmd
