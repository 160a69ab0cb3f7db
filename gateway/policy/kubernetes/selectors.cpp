// The grammars are those of k8s.io/apimachinery, pkg/fields/selector.go and pkg/labels/selector.go.
#include "gateway/policy/kubernetes/selectors.hpp"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <vector>

#include "gateway/policy/text.hpp"
#include "gateway/policy/url.hpp"

namespace fairgate::policy {
namespace {

constexpr std::size_t npos = std::string_view::npos;

bool is_integer(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && end == text.end();
}

std::vector<std::string_view> sorted_terms(std::string_view selector) {
  std::vector<std::string_view> terms;
  while (!selector.empty()) {
    std::size_t end = 0;
    while (end < selector.size() && selector[end] != ',') end += selector[end] == '\\' ? 2U : 1U;
    if (end > 0) terms.push_back(selector.substr(0, end));
    selector.remove_prefix(std::min(end + 1, selector.size()));
  }
  std::ranges::sort(terms);
  return terms;
}

std::optional<std::string> unescape(std::string_view text) {
  std::string value;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool escaped = text[i] == '\\';
    if (escaped && ++i == text.size()) return std::nullopt;
    if (escaped != (text[i] == '\\' || text[i] == ',' || text[i] == '=')) return std::nullopt;
    value += text[i];
  }
  return value;
}

// The value of the first equality on metadata.name; empty if there is none or a term is malformed.
std::string selected_name(std::string_view selector) {
  std::optional<std::string> name;
  for (const std::string_view term : sorted_terms(selector)) {
    const std::size_t equals = term.find('=');
    if (equals == npos) return {};
    const bool negated = equals > 0 && term[equals - 1] == '!';
    const bool doubled = !negated && term.substr(equals).starts_with("==");
    auto value = unescape(term.substr(equals + (doubled ? 2 : 1)));
    if (!value) return {};
    if (!name && term.substr(0, equals) == "metadata.name") name = std::move(value);
  }
  return name.value_or("");
}

// Begins and ends with a letter or digit, and has nothing else between but `punctuation`.
bool is_word(std::string_view text, std::string_view punctuation, bool upper_case) {
  const auto alphanumeric = [upper_case](char c) {
    const char letter = upper_case ? to_lower(c) : c;
    return (c >= '0' && c <= '9') || (letter >= 'a' && letter <= 'z');
  };
  const auto allowed = [&](char c) { return alphanumeric(c) || punctuation.find(c) != npos; };
  return !text.empty() && alphanumeric(text.front()) && alphanumeric(text.back()) &&
         std::ranges::all_of(text, allowed);
}

bool is_label_name(std::string_view text) {
  return text.size() <= 63 && is_word(text, "-_.", true);
}

bool is_label_key(std::string_view key) {
  if (key.find('/') == npos) return is_label_name(key);
  std::string_view domain = take_until(key, '/');
  if (domain.empty() || domain.size() > 253 || domain.ends_with('.')) return false;
  while (!domain.empty()) {
    if (!is_word(take_until(domain, '.'), "-", false)) return false;
  }
  return is_label_name(key);
}

class LabelSelector {
 public:
  explicit LabelSelector(std::string_view text) : rest_{text} {}

  bool is_valid() {
    if (at_end()) return true;
    do {
      if (!requirement()) return false;
    } while (take(","));
    return at_end();
  }

 private:
  static constexpr std::string_view blanks = " \t\r\n";

  bool at_end() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(blanks), rest_.size()));
    return rest_.empty();
  }

  bool take(std::string_view symbol) {
    if (at_end() || !rest_.starts_with(symbol)) return false;
    rest_.remove_prefix(symbol.size());
    return true;
  }

  std::string_view word() {
    if (at_end()) return {};
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(" \t\r\n=!(),<>"));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool value() {
    const std::string_view text = word();
    return text.empty() || is_label_name(text);
  }

  bool requirement() {
    const bool absent = take("!");
    if (!is_label_key(word())) return false;
    if (absent || at_end() || rest_.starts_with(',')) return true;
    if (take("==") || take("!=") || take("=")) return value();
    if (take("<") || take(">")) {
      const std::string_view number = word();
      return is_label_name(number) && is_integer(number);
    }
    const std::string_view relation = word();
    if ((relation != "in" && relation != "notin") || !take("(")) return false;
    do {
      if (!value()) return false;
    } while (take(","));
    return take(")");
  }

  std::string_view rest_;
};

}  // namespace

std::optional<bool> query_flag(std::string_view query, std::string_view name) {
  const auto value = query_value(query, name);
  if (!value) return std::nullopt;
  return *value != "0" && !same_ignoring_case(*value, "false");
}

std::string name_from_list_options(std::string_view query) {
  const auto selector = query_value(query, "fieldSelector");
  if (!selector) return {};
  std::string name = selected_name(*selector);
  if (name.empty() || name == "." || name == ".." || name.find_first_of("/%") != npos) return {};
  for (const std::string_view option : {"limit", "timeoutSeconds"}) {
    if (const auto value = query_value(query, option); value && !is_integer(*value)) return {};
  }
  const std::string labels = query_value(query, "labelSelector").value_or("");
  return LabelSelector{labels}.is_valid() ? name : "";
}

}  // namespace fairgate::policy
