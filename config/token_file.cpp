#include "config/token_file.hpp"

#include <algorithm>
#include <map>

#include "config/text.hpp"

namespace fairgate::config {
namespace {

using Row = std::vector<std::string>;

constexpr std::string_view hash_prefix = "sha256:";
constexpr const char* row_form = R"(write each row as token,user,uid,"group1,group2")";

// One line of RFC 4180. Nothing if a quote is not closed.
std::optional<Row> split_row(std::string_view line) {
  Row row(1);
  bool quoted = false;
  char previous = 0;
  for (const char c : line) {
    if (c == '"') {
      if (!quoted && previous == '"') row.back() += c;
      quoted = !quoted;
    } else if (c == ',' && !quoted) {
      row.emplace_back();
    } else {
      row.back() += c;
    }
    previous = c;
  }
  if (quoted) return std::nullopt;
  for (std::string& field : row) field = std::string{trim(field)};
  return row;
}

// Read as a row, a header would make the name of its first column a token that anybody can guess.
bool is_header(const Row& row) {
  std::string title = lower(row[0]);
  std::erase_if(title, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  const Words titles{"token", "key", "secret", "apikey", "apitoken", "accesstoken", "bearertoken"};
  return row.size() > 1 && contains(titles, title) &&
         (lower(row[1]).starts_with("user") || lower(row[1]) == "name");
}

std::optional<TokenHash> parse_hash(std::string_view hex) {
  TokenHash hash{};
  if (hex.size() != hash.size() * 2) return std::nullopt;
  for (std::size_t i = 0; i < hash.size(); ++i) {
    const auto byte = to_number<std::uint8_t>(hex.substr(i * 2, 2), 16);
    if (!byte) return std::nullopt;
    hash[i] = *byte;
  }
  return hash;
}

class Reader {
 public:
  Reader(const std::string& file, Diagnostics& diagnostics)
      : file_{file}, diagnostics_{diagnostics} {}

  std::vector<TokenEntry> read(std::string_view text) {
    const std::size_t said_before = diagnostics_.size();
    for (const std::string_view line : split(text, '\n')) {
      ++line_;
      if (line.find_first_not_of(", \t\r") == std::string_view::npos) continue;
      if (trim(line).starts_with('#')) continue;
      if (auto entry = read_row(line)) add(std::move(*entry));
    }
    line_ = 0;
    if (entries_.empty() && diagnostics_.size() == said_before) {
      say(Severity::warning, "holds no token, so it proves no caller", row_form);
    }
    return std::move(entries_);
  }

 private:
  std::nullopt_t say(Severity severity, std::string problem, std::string fix) {
    diagnostics_.push_back({severity, file_, line_, "", std::move(problem), std::move(fix)});
    return std::nullopt;
  }
  std::nullopt_t refuse(std::string problem, std::string fix = row_form) {
    return say(Severity::error, std::move(problem), std::move(fix));
  }

  std::optional<TokenEntry> read_row(std::string_view line) {
    const auto parsed = split_row(line);
    if (!parsed) return refuse("a quote is never closed");
    const Row& row = *parsed;
    if (is_header(row)) return std::nullopt;
    if (row[0].find_first_of(";\t") != std::string::npos) {
      return refuse("the columns are separated by semicolons or tabs, not by commas");
    }
    if (row.size() < 3) return refuse("the row has fewer than 3 columns");
    if (row[0].empty()) return say(Severity::warning, "the token is empty: row skipped", row_form);
    if (row[1].empty()) return refuse("the user is empty");
    if (std::any_of(row.begin(), row.end(), has_control)) {
      return refuse("a field holds a tab or another control character");
    }
    if (row.size() > 4 && !row[4].empty()) {
      say(Severity::warning, "columns after the fourth are ignored",
          R"(put several groups in one pair of quotes: "group1,group2")");
    }
    const auto hash = lower(row[0]).starts_with(hash_prefix)
                          ? parse_hash(row[0].substr(hash_prefix.size()))
                          : sha256(row[0]);
    if (!hash) {
      return refuse("sha256: is not followed by 64 hexadecimal digits",
                    "use the output of: printf %s TOKEN | sha256sum");
    }
    return TokenEntry{*hash, row[1], row[2], comma_list(row.size() > 3 ? row[3] : "")};
  }

  // As in the apiserver, the last row of a token wins.
  void add(TokenEntry entry) {
    const auto [known, is_new] = positions_.emplace(entry.hash, entries_.size());
    if (is_new) return entries_.push_back(std::move(entry));
    say(Severity::warning, "an earlier row has the same token, and this one replaces it",
        "give each row a token of its own");
    entries_[known->second] = std::move(entry);
  }

  const std::string& file_;
  Diagnostics& diagnostics_;
  int line_ = 0;
  std::vector<TokenEntry> entries_;
  std::map<TokenHash, std::size_t> positions_;
};

}  // namespace

std::vector<TokenEntry> parse_token_file(const std::string& file, std::string_view text,
                                         Diagnostics& diagnostics) {
  return Reader{file, diagnostics}.read(text);
}

}  // namespace fairgate::config
