// Starts to load an object that system calls have pushed out of the processor's cache, so that its
// misses overlap with each other and with other work.
#pragma once

#include <cstddef>

namespace fairgate::net {

inline void prefetch(const void* start, std::size_t bytes) {
  constexpr std::size_t cache_line = 64;
  const auto* first = static_cast<const char*>(start);
  for (std::size_t at = 0; at < bytes; at += cache_line) __builtin_prefetch(first + at);
  __builtin_prefetch(first + bytes - 1);
}

}  // namespace fairgate::net
