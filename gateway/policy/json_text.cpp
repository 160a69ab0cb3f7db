#include "gateway/policy/json_text.hpp"

#include <nlohmann/json.hpp>

#include "gateway/policy/concat.hpp"

namespace fairgate::policy {

namespace {

// Written without a branch, and compiled so that it looks at sixteen bytes at a time.
bool is_plain(std::string_view text) {
  unsigned char special = 0;
  for (const char c : text) {
    special |= static_cast<unsigned char>((c < ' ') | (c > '~') | (c == '"') | (c == '\\'));
  }
  return special == 0;
}

}  // namespace

std::string_view json_escaped(std::string_view text, std::string& storage) {
  // Nearly all text needs no escape, and a flood's refusals and log lines should cost little.
  if (is_plain(text)) return text;
  storage = nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return std::string_view{storage}.substr(1, storage.size() - 2);
}

void append_json_string(std::string& out, std::string_view text) {
  std::string storage;
  put(out, "\"", json_escaped(text, storage), "\"");
}

std::string as_utf8(std::string_view text) {
  std::string quoted;
  append_json_string(quoted, text);
  return nlohmann::json::parse(quoted).get<std::string>();
}

}  // namespace fairgate::policy
