// The subcommands. Each returns the exit code: 0 if all is well, 1 if not.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/load.hpp"
#include "gateway/log.hpp"
#include "gateway/policy/explanation.hpp"

namespace fairgate::cmd {

enum class Output { text, json, yaml };

struct ServeOptions {
  std::optional<std::size_t> threads;
  bool debug_headers = false;
  std::string access_log;
  log::Format log_format = log::Format::text;
  log::Level log_level = log::Level::info;
  std::string write_kubeconfig;
};

struct SimulateOptions {
  std::vector<std::string> logs;
  std::string workload;  // If there are no logs.
  std::vector<std::string> compare;
  std::string html;
};

using policy::Question;

int serve(const config::Options& options, const ServeOptions& serving);
int demo(config::Options options, ServeOptions serving);
int check(const config::Options& options, Output output);
int explain(const config::Options& options, const Question& question);
int explain_uid(const config::Options& options, const std::string& uid);
int explain_batch(const config::Options& options);
int run_simulation(const config::Options& options, const SimulateOptions& simulating,
                   Output output);

// For an offline command with --kubeconfig: lists the cluster's objects into the options. It
// blocks, and throws std::runtime_error saying why it cannot.
void add_cluster_objects(config::Options& options);

// Loads the configuration, and prints what there is to say about it on standard error.
[[nodiscard]] config::Loaded load_and_report(const config::Options& options);

// Throws std::runtime_error if `path`, which `flag` gave, is one of the inputs.
void refuse_to_overwrite(std::string_view flag, const std::string& path,
                         const std::vector<std::string>& inputs);

using Row = std::vector<std::string>;
// `alignments` has a < or > for each column.
void print_table(std::string_view alignments, const std::vector<Row>& rows);

}  // namespace fairgate::cmd
