#include "config/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

namespace fairgate::config {
namespace {

constexpr std::size_t max_quoted = 80;

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  const std::size_t first = text.find_first_not_of(space);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(space) - first + 1);
}

std::string lower(std::string_view text) {
  std::string out{text};
  for (char& c : out) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return out;
}

std::string upper(std::string_view text) {
  std::string out{text};
  for (char& c : out) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return out;
}

bool has_control(std::string_view text) {
  return std::any_of(text.begin(), text.end(), [](unsigned char c) { return std::iscntrl(c); });
}

bool is_alphanumeric(std::string_view text, std::string_view others) {
  return std::all_of(text.begin(), text.end(), [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || contains(others, c);
  });
}

bool is_http_token(std::string_view text) {
  return !text.empty() && is_alphanumeric(text, "!#$%&'*+-.^_`|~");
}

Words split(std::string_view text, char separator) {
  Words parts;
  for (;;) {
    const std::size_t end = text.find(separator);
    parts.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::vector<std::string> comma_list(std::string_view text) {
  std::vector<std::string> entries;
  for (const std::string_view part : split(text, ',')) {
    if (!trim(part).empty()) entries.emplace_back(trim(part));
  }
  return entries;
}

std::string quote(std::string_view text) {
  return fmt::format("{:?}{}", text.substr(0, max_quoted), text.size() > max_quoted ? "..." : "");
}

std::string suggest(std::string_view word, const Words& known) {
  const std::string typed = lower(word.substr(0, max_quoted));
  std::string_view nearest;
  std::size_t least = typed.size() / 3 + 2;
  for (const std::string_view candidate : known) {
    const std::size_t distance = edit_distance(typed, lower(candidate));
    if (distance < least && distance < typed.size()) {
      least = distance;
      nearest = candidate;
    }
  }
  if (!nearest.empty()) return fmt::format("did you mean {}?", quote(nearest));
  return fmt::format("use one of: {}", fmt::join(known, ", "));
}

}  // namespace fairgate::config
