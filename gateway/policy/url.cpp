#include "gateway/policy/url.hpp"

#include <algorithm>
#include <charconv>

#include "gateway/policy/text.hpp"

namespace fairgate::policy {
namespace {

std::optional<std::string> decode_query_part(std::string_view text) {
  std::string spaced{text};
  std::ranges::replace(spaced, '+', ' ');
  return percent_decode(spaced);
}

}  // namespace

std::optional<std::string> percent_decode(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; (at = text.find('%')) != std::string_view::npos;) {
    const std::string_view digits = text.substr(at + 1, 2);
    unsigned char byte = 0;
    if (std::from_chars(digits.begin(), digits.end(), byte, 16).ptr - digits.begin() != 2) {
      return std::nullopt;
    }
    decoded.append(text.substr(0, at)).push_back(static_cast<char>(byte));
    text.remove_prefix(at + 3);
  }
  decoded.append(text);
  return decoded;
}

std::optional<std::string> query_value(std::string_view query, std::string_view name) {
  while (!query.empty()) {
    std::string_view pair = take_until(query, '&');
    if (pair.find(';') != std::string_view::npos) continue;
    const std::string_view key = take_until(pair, '=');
    const bool escaped = key.find('%') != std::string_view::npos;
    if (escaped ? decode_query_part(key) != name : key != name) continue;
    if (auto value = decode_query_part(pair)) return value;
  }
  return std::nullopt;
}

}  // namespace fairgate::policy
