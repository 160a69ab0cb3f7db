// Settled tokens by hour, caller and model, on their way to the usage report. The owner makes every
// call under one lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "gateway/policy/call.hpp"
#include "ratelimit/period.hpp"

namespace fairgate::policy {

struct UsageRow {
  ratelimit::Hour hour = 0;
  std::string user;
  std::string groups;  // A JSON list, without those that every caller is in.
  std::string model;
  std::int64_t requests = 0;
  Tokens tokens;
};

class TokenUsage {
 public:
  // For an hour. Any further caller or model is counted as `others`.
  static constexpr std::size_t max_rows = 20'000;
  static constexpr const char* others = "(others)";

  void add(const apf::Request& request, const Tokens& tokens, ratelimit::WallTime now);
  // What was added since the last call.
  [[nodiscard]] std::vector<UsageRow> take();

 private:
  UsageRow& row_for(const apf::Request& request);

  ratelimit::Hour hour_ = 0;
  std::unordered_map<std::string, UsageRow> rows_;
  std::vector<UsageRow> of_earlier_hours_;
  std::string key_;
};

}  // namespace fairgate::policy
