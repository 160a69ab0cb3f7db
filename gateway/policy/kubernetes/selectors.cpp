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

using Relation = Requirement::Relation;

constexpr std::size_t npos = std::string_view::npos;

std::optional<std::int64_t> to_integer(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return value;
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
  for (const Requirement& term : parse_field_selector(selector).value_or(Selector{})) {
    if (term.key == "metadata.name" && term.relation == Relation::in) return term.values.front();
  }
  return {};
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

  std::optional<Selector> parse() {
    Selector terms;
    if (at_end()) return terms;
    do {
      if (!requirement(terms.emplace_back())) return std::nullopt;
    } while (take(","));
    if (!at_end()) return std::nullopt;
    return terms;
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

  bool value(Requirement& term) {
    const std::string& text = term.values.emplace_back(word());
    return text.empty() || is_label_name(text);
  }

  bool requirement(Requirement& term) {
    const auto is = [&term](bool found, Relation relation) {
      if (found) term.relation = relation;
      return found;
    };
    const bool absent = take("!");
    term.key = word();
    if (!is_label_key(term.key)) return false;
    if (is(absent, Relation::absent) || is(at_end() || rest_.starts_with(','), Relation::exists)) {
      return true;
    }
    if (take("==") || take("=") || is(take("!="), Relation::not_in)) return value(term);
    if (is(take("<"), Relation::less) || is(take(">"), Relation::greater)) {
      return value(term) && to_integer(term.values.front());
    }
    const std::string_view relation = word();
    if ((relation != "in" && !is(relation == "notin", Relation::not_in)) || !take("("))
      return false;
    do {
      if (!value(term)) return false;
    } while (take(","));
    return take(")");
  }

  std::string_view rest_;
};

}  // namespace

bool Requirement::matches(const std::string* value) const {
  if (value == nullptr) return relation == Relation::absent || relation == Relation::not_in;
  switch (relation) {
    case Relation::exists:
    case Relation::absent:
      return relation == Relation::exists;
    case Relation::in:
    case Relation::not_in:
      return (std::ranges::find(values, *value) != values.end()) == (relation == Relation::in);
    case Relation::less:
    case Relation::greater:
      break;
  }
  const auto number = to_integer(*value);
  const auto bound = to_integer(values.front());
  return number && (relation == Relation::less ? number < bound : number > bound);
}

std::optional<Selector> parse_field_selector(std::string_view text) {
  Selector terms;
  for (const std::string_view term : sorted_terms(text)) {
    const std::size_t equals = term.find('=');
    if (equals == npos) return std::nullopt;
    const bool negated = equals > 0 && term[equals - 1] == '!';
    const bool doubled = !negated && term.substr(equals).starts_with("==");
    auto value = unescape(term.substr(equals + (doubled ? 2 : 1)));
    if (!value) return std::nullopt;
    terms.push_back({std::string{term.substr(0, equals - (negated ? 1 : 0))},
                     negated ? Relation::not_in : Relation::in,
                     {std::move(*value)}});
  }
  return terms;
}

std::optional<Selector> parse_label_selector(std::string_view text) {
  return LabelSelector{text}.parse();
}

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
    if (const auto value = query_value(query, option); value && !to_integer(*value)) return {};
  }
  const std::string labels = query_value(query, "labelSelector").value_or("");
  return parse_label_selector(labels) ? name : "";
}

}  // namespace fairgate::policy
