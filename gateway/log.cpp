#include "gateway/log.hpp"

#include <spdlog/async_logger.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <memory>
#include <string>

#include "gateway/policy/json_text.hpp"

namespace fairgate::log {
namespace {

constexpr std::size_t waiting_lines = 8192;

struct Writer {
  Format format;
  std::shared_ptr<spdlog::async_logger> logger;
  std::shared_ptr<spdlog::details::thread_pool> thread;  // Joined before the logger goes.
};
std::unique_ptr<Writer> writer;

spdlog::level::level_enum to_spdlog(Level level) {
  if (level == Level::info) return spdlog::level::info;
  return level == Level::warning ? spdlog::level::warn : spdlog::level::err;
}

}  // namespace

Session::Session(Format format, Level least) {
  auto thread = std::make_shared<spdlog::details::thread_pool>(waiting_lines, 1);
  auto logger = std::make_shared<spdlog::async_logger>(
      "fairgate", std::make_shared<spdlog::sinks::stderr_sink_st>(), thread,
      spdlog::async_overflow_policy::overrun_oldest);
  logger->set_level(to_spdlog(least));
  logger->set_pattern(format == Format::json
                          ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%v})"
                          : "%Y-%m-%dT%H:%M:%S.%eZ %-7l %v",
                      spdlog::pattern_time_type::utc);
  writer = std::make_unique<Writer>(Writer{format, std::move(logger), std::move(thread)});
}

Session::~Session() { writer.reset(); }

void write(Level level, std::string_view message) {
  if (!writer) return;
  std::string line;
  if (writer->format == Format::json) {
    policy::append_json_string(line, message);
  } else {
    // Text from elsewhere must not start a line of its own, or steer a terminal.
    line = message;
    std::ranges::replace_if(line, [](char c) { return c >= 0 && c < ' '; }, ' ');
  }
  writer->logger->log(to_spdlog(level), line);
}

}  // namespace fairgate::log
