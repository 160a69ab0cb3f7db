// A usage report as JSON and as CSV.
#pragma once

#include <string>
#include <vector>

#include "gateway/store/archive.hpp"

namespace fairgate::admin {

struct UsageReport {
  ratelimit::Span period;  // Of the tokens.
  std::vector<store::UseRow> limits;
  std::vector<std::pair<store::TokenSplit, std::vector<store::TokenRow>>> tokens;
  bool truncated = false;
};

// `limits` gives the sizes of those that are still configured.
[[nodiscard]] std::string usage_as_json(const UsageReport& report, const policy::Limits& limits);
// One table by RFC 4180. No cell is a formula to a spreadsheet.
[[nodiscard]] std::string usage_as_csv(const UsageReport& report, const policy::Limits& limits);

}  // namespace fairgate::admin
