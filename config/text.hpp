// Small operations on ASCII text that the readers share.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fairgate::config {

using Words = std::vector<std::string_view>;

[[nodiscard]] std::string_view trim(std::string_view text);
[[nodiscard]] std::string lower(std::string_view text);
[[nodiscard]] std::string upper(std::string_view text);
[[nodiscard]] bool has_control(std::string_view text);
// Whether every character is a letter, a digit or one of `others`.
[[nodiscard]] bool is_alphanumeric(std::string_view text, std::string_view others = "");
[[nodiscard]] bool is_http_token(std::string_view text);
// Keeps empty parts.
[[nodiscard]] Words split(std::string_view text, char separator);
// The trimmed parts between commas, less the empty ones.
[[nodiscard]] std::vector<std::string> comma_list(std::string_view text);
// In double quotes, escaped, and cut if long: fit for a message.
[[nodiscard]] std::string quote(std::string_view text);
// A fix for a word that is none of `known`: the nearest, if one is near, else all of them.
[[nodiscard]] std::string suggest(std::string_view word, const Words& known);

template <typename List, typename Item>
[[nodiscard]] bool contains(const List& list, const Item& item) {
  for (const auto& entry : list) {
    if (entry == item) return true;
  }
  return false;
}

// The whole of `text` as a number.
template <typename Number, typename... Base>
[[nodiscard]] std::optional<Number> to_number(std::string_view text, Base... base) {
  Number number{};
  const char* end = text.data() + text.size();
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `end` bounds it.
  const auto [stop, error] = std::from_chars(text.data(), end, number, base...);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return number;
}

}  // namespace fairgate::config
