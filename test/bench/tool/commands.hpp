// The subcommands of bench_tool. Each takes NAME=VALUE options, all required: run.py is its caller.
#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "test/bench/tool/loop.hpp"

namespace fairgate::bench {

struct Options {
  std::map<std::string, std::string> values;

  [[nodiscard]] const std::string& text(const std::string& name) const {
    if (!values.contains(name)) throw std::invalid_argument{"missing option " + name};
    return values.at(name);
  }
  [[nodiscard]] int number(const std::string& name) const { return std::stoi(text(name)); }
  [[nodiscard]] std::size_t size(const std::string& name) const { return std::stoul(text(name)); }
  [[nodiscard]] Seconds time(const std::string& name) const {
    return Seconds{std::stod(text(name))};
  }
};

void run_relay(const Options& options);
void run_upstream(const Options& options);
void run_load(const Options& options);
void run_lock(const Options& options);

}  // namespace fairgate::bench
