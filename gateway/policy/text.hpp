// The small pieces of HTTP's grammar that its readers and the protocols share.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>

namespace fairgate {

constexpr char to_lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c; }

constexpr bool same_ignoring_case(std::string_view a, std::string_view b) {
  return a.size() == b.size() && std::equal(a.begin(), a.end(), b.begin(), [](char x, char y) {
           return to_lower(x) == to_lower(y);
         });
}

constexpr bool starts_ignoring_case(std::string_view text, std::string_view prefix) {
  return same_ignoring_case(text.substr(0, prefix.size()), prefix);
}

constexpr std::string_view trim(std::string_view text) {
  while (!text.empty() && (text.front() == ' ' || text.front() == '\t')) text.remove_prefix(1);
  while (!text.empty() && (text.back() == ' ' || text.back() == '\t')) text.remove_suffix(1);
  return text;
}

// Takes the text up to the next separator, and the separator, off the front of `rest`.
constexpr std::string_view take_until(std::string_view& rest, char separator) {
  const std::size_t at = rest.find(separator);
  if (at == std::string_view::npos) return std::exchange(rest, {});
  const std::string_view taken = rest.substr(0, at);
  rest.remove_prefix(at + 1);
  return taken;
}

// Whether a comma-separated field value has the item, in any letter case.
constexpr bool list_has(std::string_view list, std::string_view item) {
  while (!list.empty()) {
    if (same_ignoring_case(trim(take_until(list, ',')), item)) return true;
  }
  return false;
}

// Whether the path is the prefix or lies below it: `/v1` covers `/v1/models`, but not `/v10`.
constexpr bool has_path_prefix(std::string_view path, std::string_view prefix) {
  return path.starts_with(prefix) &&
         (prefix.ends_with('/') || path.size() == prefix.size() || path[prefix.size()] == '/');
}

}  // namespace fairgate
