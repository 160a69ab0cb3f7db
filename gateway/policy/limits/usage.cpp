#include "gateway/policy/limits/usage.hpp"

#include <utility>

#include "gateway/policy/json_text.hpp"
#include "gateway/policy/limits/match.hpp"

namespace fairgate::policy {
namespace {

constexpr std::size_t max_groups_bytes = 2048;

std::string shortened(std::string_view text) {
  std::string key{text};
  shorten_key(key);
  return key;
}

std::string list_groups(const apf::Request& request) {
  std::string list = "[";
  for (const std::string& group : request.groups) {
    if (group == "system:authenticated" || group == "system:unauthenticated") continue;
    if (list.size() + group.size() > max_groups_bytes) break;
    if (list.size() > 1) list += ',';
    append_json_string(list, group);
  }
  return list + "]";
}

}  // namespace

void TokenUsage::add(const apf::Request& request, const Tokens& tokens, ratelimit::WallTime now) {
  const ratelimit::Hour hour = span_of(ratelimit::Period::hour, now).first;
  if (hour != hour_) {
    of_earlier_hours_ = take();
    rows_.clear();
    hour_ = hour;
  }
  UsageRow& row = row_for(request);
  ++row.requests;
  row.tokens.input += tokens.input;
  row.tokens.cached_input += tokens.cached_input;
  row.tokens.output += tokens.output;
}

UsageRow& TokenUsage::row_for(const apf::Request& request) {
  key_.clear();
  apf::append_value({apf::Dimension::Kind::user}, request, key_);
  const std::size_t user_size = key_.size();
  key_.append("\n").append(request.model);
  for (const std::string& group : request.groups) key_.append("\n").append(group);
  const std::string_view user = std::string_view{key_}.substr(0, user_size);
  thread_local std::string id;
  shorten_key(id.assign(key_));

  if (const auto known = rows_.find(id); known != rows_.end()) return known->second;
  if (rows_.size() >= max_rows) {
    return rows_.try_emplace("", UsageRow{hour_, others, "[]", others}).first->second;
  }
  return rows_[id] = {hour_, shortened(user), list_groups(request), shortened(request.model)};
}

std::vector<UsageRow> TokenUsage::take() {
  std::vector<UsageRow> taken = std::exchange(of_earlier_hours_, {});
  for (auto& [id, row] : rows_) {
    if (row.requests == 0) continue;
    taken.push_back(row);
    row.requests = 0;
    row.tokens = {};
  }
  return taken;
}

}  // namespace fairgate::policy
