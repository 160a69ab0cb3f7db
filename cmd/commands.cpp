#include "cmd/commands.hpp"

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

}  // namespace fairgate::cmd
