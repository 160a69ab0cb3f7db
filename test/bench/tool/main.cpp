#include <cstdio>
#include <exception>

#include "test/bench/tool/commands.hpp"

int main(int argc, char** argv) try {
  using namespace fairgate::bench;
  const std::map<std::string, void (*)(const Options&)> commands{
      {"relay", run_relay}, {"upstream", run_upstream}, {"load", run_load}, {"lock", run_lock}};
  if (argc < 2 || !commands.contains(argv[1])) {
    std::fputs("usage: bench_tool relay|upstream|load|lock NAME=VALUE...\n", stderr);
    return 2;
  }
  Options options;
  for (int i = 2; i < argc; ++i) {
    const std::string argument = argv[i];
    const auto equals = argument.find('=');
    options.values[argument.substr(0, equals)] = argument.substr(equals + 1);
  }
  commands.at(argv[1])(options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_tool: %s\n", error.what());
  return 1;
}
