// The process's own log, on standard error. Writing to it never blocks: when 8,192 lines are
// waiting for a slow reader, the oldest are dropped.
#pragma once

#include <fmt/core.h>

#include <string_view>

namespace fairgate::log {

enum class Level { info, warning, error };
enum class Format { text, json };

// Keeps the log open, and flushes it at the end. There is one, and it outlives every other thread.
class Session {
 public:
  Session(Format format, Level least);
  Session(const Session&) = delete;
  ~Session();
};

void write(Level level, std::string_view message);

template <class... Arguments>
void info(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write(Level::info, fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class... Arguments>
void warning(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write(Level::warning, fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <class... Arguments>
void error(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write(Level::error, fmt::format(format, std::forward<Arguments>(arguments)...));
}

}  // namespace fairgate::log
