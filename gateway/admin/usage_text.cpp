#include "gateway/admin/usage_text.hpp"

#include <algorithm>
#include <array>
#include <variant>

#include "gateway/policy/json_text.hpp"

namespace fairgate::admin {
namespace {

// A row has those of these columns that apply to it.
constexpr auto columns = std::to_array<std::string_view>(
    {"table", "from", "to", "limit", "counts", "key", "used", "size", "by", "user", "group",
     "model", "requests", "input", "cachedInput", "output"});

using Value = std::variant<std::string, std::int64_t>;
using Row = std::vector<std::pair<std::string_view, Value>>;

Row dated(ratelimit::Span period) {
  return {{"from", ratelimit::format_time(ratelimit::start_of(period.first))},
          {"to", ratelimit::format_time(ratelimit::start_of(period.end))}};
}

void each_limit_row(const UsageReport& report, const policy::Limits& limits, auto&& visit) {
  std::map<std::pair<std::string_view, std::string_view>, std::int64_t> sizes;
  for (const auto& measure : limits.measures()) {
    sizes[{measure->limit, measure->field}] = measure->rule.left(0);
  }
  for (const store::UseRow& use : report.limits) {
    Row row = use.period ? dated(*use.period) : Row{};
    row.insert(row.begin(),
               {{"limit", use.limit}, {"counts", use.field}, {"key", use.key}, {"used", use.used}});
    if (const auto size = sizes.find({use.limit, use.field}); size != sizes.end()) {
      row.emplace_back("size", size->second);
    }
    visit(std::move(row));
  }
}

Row token_row(store::TokenSplit split, const store::TokenRow& sums) {
  Row row;
  if (split.by_user) row.emplace_back("user", sums.user);
  if (split.by_group) row.emplace_back("group", sums.group);
  if (split.by_model) row.emplace_back("model", sums.model);
  std::string by;
  for (const auto& [name, value] : row) by.append(by.empty() ? "" : ",").append(name);
  row.insert(row.begin(), {"by", by});
  row.insert(row.end(), {{"requests", sums.requests},
                         {"input", sums.tokens.input},
                         {"cachedInput", sums.tokens.cached_input},
                         {"output", sums.tokens.output}});
  return row;
}

void each_token_row(const UsageReport& report, auto&& visit) {
  const Row period = dated(report.period);
  for (const auto& [split, table] : report.tokens) {
    for (const store::TokenRow& sums : table) {
      Row row = token_row(split, sums);
      row.insert(row.end(), period.begin(), period.end());
      visit(std::move(row));
    }
  }
}

void append_json(std::string& out, const Row& row) {
  out += out.back() == '[' ? "\n  {" : ",\n  {";
  for (const auto& [name, value] : row) {
    out.append(out.back() == '{' ? "\"" : ",\"").append(name).append("\":");
    if (const auto* text = std::get_if<std::string>(&value)) {
      policy::append_json_string(out, *text);
    } else {
      out += std::to_string(std::get<std::int64_t>(value));
    }
  }
  out += '}';
}

// A leading apostrophe keeps a spreadsheet from evaluating the text.
void append_cell(std::string& out, const Value& value) {
  const auto* text = std::get_if<std::string>(&value);
  if (text == nullptr) {
    out += std::to_string(std::get<std::int64_t>(value));
    return;
  }
  out += '"';
  if (text->find_first_of("=+-@\t\r\n") <= text->find_first_not_of(' ') && !text->empty()) {
    out += '\'';
  }
  for (const char c : policy::as_utf8(*text)) out.append(c == '"' ? 2 : 1, c);
  out += '"';
}

}  // namespace

std::string usage_as_json(const UsageReport& report, const policy::Limits& limits) {
  std::string out = R"({"limits":[)";
  const auto append = [&out](const Row& row) { append_json(out, row); };
  each_limit_row(report, limits, append);
  out += "],\n\"tokens\":[";
  each_token_row(report, append);
  return out + "],\n\"truncated\":" + (report.truncated ? "true" : "false") + "}\n";
}

std::string usage_as_csv(const UsageReport& report, const policy::Limits& limits) {
  std::string out;
  const auto append_line = [&out](auto&& append_column) {
    for (const std::string_view& column : columns) {
      append_column(column);
      out += &column == &columns.back() ? "\r\n" : ",";
    }
  };
  const auto append_to = [&](const char* table) {
    return [&, table](Row row) {
      row.emplace_back("table", table);
      append_line([&](std::string_view column) {
        const auto cell = std::ranges::find(row, column, &Row::value_type::first);
        if (cell != row.end()) append_cell(out, cell->second);
      });
    };
  };
  append_line([&out](std::string_view column) { out += column; });
  each_limit_row(report, limits, append_to("limits"));
  each_token_row(report, append_to("tokens"));
  if (report.truncated) append_to("truncated")({});
  return out;
}

}  // namespace fairgate::admin
