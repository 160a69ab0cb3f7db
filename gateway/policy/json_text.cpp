#include "gateway/policy/json_text.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace fairgate::policy {

void append_json_string(std::string& out, std::string_view text) {
  // Nearly all text needs no escape, and a flood's refusals and log lines should cost little.
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, plain)) {
    out.append(1, '"').append(text).push_back('"');
  } else {
    out += nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
}

std::string as_utf8(std::string_view text) {
  std::string quoted;
  append_json_string(quoted, text);
  return nlohmann::json::parse(quoted).get<std::string>();
}

}  // namespace fairgate::policy
