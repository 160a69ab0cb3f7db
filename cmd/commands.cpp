#include "cmd/commands.hpp"

namespace fairgate::cmd {

config::Loaded load_and_report(const config::Options& options) {
  config::Loaded loaded = config::load(options);
  fmt::print(stderr, "{}", config::render(loaded.diagnostics));
  return loaded;
}

}  // namespace fairgate::cmd
