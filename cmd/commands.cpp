#include "cmd/commands.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/files.hpp"
#include "gateway/cluster/follower.hpp"

namespace fairgate::cmd {

// What is wrong with the files is left for the command's own loading to report.
void add_cluster_objects(config::Options& options) {
  if (options.kubeconfig.empty()) return;
  if (const auto config = config::load(options).config) {
    options.cluster_objects =
        cluster::list_objects(config->backends.front(), config->gateway.timeouts);
  }
}

config::Loaded load_and_report(const config::Options& options) {
  config::Loaded loaded = config::load(options);
  fmt::print(stderr, "{}", config::render(loaded.diagnostics));
  return loaded;
}

void refuse_to_overwrite(std::string_view flag, const std::string& path,
                         const std::vector<std::string>& inputs) {
  if (path.empty()) return;
  for (const std::string& input : inputs) {
    if (config::identity_of(input) != config::identity_of(path)) continue;
    throw std::runtime_error{
        fmt::format("{} would overwrite {}, which fairgate reads; name another file", flag, input)};
  }
}

void print_table(std::string_view alignments, const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(alignments.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      line += alignments[i] == '<' ? fmt::format("  {:<{}}", row[i], widths[i])
                                   : fmt::format("  {:>{}}", row[i], widths[i]);
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace fairgate::cmd
