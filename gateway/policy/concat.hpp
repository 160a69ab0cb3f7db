// Appends several pieces of text to a string or a buffer, growing it once. Heads and refusals are
// put together under load, where a call for each piece, or parsing a format, is most of their cost.
#pragma once

#include <fmt/format.h>

#include <concepts>
#include <cstring>
#include <string_view>

namespace fairgate {
namespace concat_detail {

inline std::string_view as_text(std::string_view text) { return text; }
inline fmt::format_int as_text(std::integral auto number) { return fmt::format_int{number}; }

[[gnu::always_inline]] inline void append(auto& out, const auto&... texts) {
  const std::size_t before = out.size();
  out.resize((before + ... + texts.size()));
  char* at = out.data() + before;
  const auto copy = [&at](const auto& text) __attribute__((always_inline)) {
    if (text.size() > 0) std::memcpy(at, text.data(), text.size());
    at += text.size();
  };
  (copy(texts), ...);
}

}  // namespace concat_detail

// A piece is text or an integer.
[[gnu::always_inline]] inline void put(auto& out, const auto&... pieces) {
  concat_detail::append(out, concat_detail::as_text(pieces)...);
}

}  // namespace fairgate
