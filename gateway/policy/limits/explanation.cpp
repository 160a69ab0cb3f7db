#include "gateway/policy/limits/explanation.hpp"

#include <fmt/core.h>

#include "config/limits_in_words.hpp"
#include "config/text.hpp"
#include "gateway/policy/limits/events.hpp"
#include "gateway/policy/limits/match.hpp"

namespace fairgate::policy {
namespace {

std::string describe(const config::RateLimit& limit, const Call& call) {
  std::string text = limit.name + ":";
  for (const auto& [topic, phrase] : config::in_words(limit)) {
    if (topic == "applies to" || topic == "except") continue;
    text += fmt::format("{} {}{} {}", text.ends_with(':') ? "" : ";", topic,
                        topic == "shadow" ? "," : "", phrase);
  }
  if (limit.per.empty() || limit.deny) return text;
  return text + "; this request's key is " + config::quote(key_of(limit, call.request));
}

}  // namespace

void explain_limits(const config::Config& config, const config::Backend& backend, const Call& call,
                    std::vector<Explanation::Row>& rows) {
  const std::size_t before = rows.size();
  for (const config::RateLimit& limit : config.rate_limits) {
    if (applies(limit, backend, call)) rows.push_back({"Limit", describe(limit, call)});
  }
  for (const config::EventLimit& limit : config.event_limits) {
    if (!writes_event(call)) break;
    rows.push_back({"Limit", fmt::format("{}: allows {}", EventLimits::name, in_words(limit))});
  }
  if (rows.size() == before && !config.rate_limits.empty()) {
    rows.push_back({"Limit", "no RateLimit applies"});
  }
}

}  // namespace fairgate::policy
