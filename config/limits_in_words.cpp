#include "config/limits_in_words.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "config/duration.hpp"
#include "config/text.hpp"

namespace fairgate::config {
namespace {

using Texts = std::vector<std::string>;

template <typename Item, typename Say>
Texts say_each(const std::vector<Item>& items, Say say) {
  Texts phrases(items.size());
  std::transform(items.begin(), items.end(), phrases.begin(), say);
  return phrases;
}

std::string say_match(const RequestMatch& match) {
  Texts clauses;
  const auto add = [&](std::string_view lead, const Texts& values) {
    if (values.empty()) return;
    clauses.push_back(fmt::format("{} {}", lead, fmt::join(say_each(values, quote), " or ")));
  };
  add("by user", match.users);
  add("by group", match.groups);
  add("for model", match.models);
  add("with verb", match.verbs);
  add("on resource", match.resources);
  add("in namespace", match.namespaces);
  add("with method", match.methods);
  add("under path", match.path_prefixes);
  add("with the given value of header", say_each(match.headers, [](auto& h) { return h.name; }));
  add("from", say_each(match.source_cidrs, [](auto& cidr) { return cidr.text(); }));
  add("in level", match.priority_levels);
  add("to backend", match.backends);
  return clauses.empty() ? "all requests" : fmt::format("requests {}", fmt::join(clauses, ", "));
}

std::string say_rate(const Rate& rate, std::string_view unit) {
  return fmt::format("{} {} every {}, in bursts of up to {}", rate.limit, unit,
                     format_duration(rate.period), rate.burst);
}

std::string say_quota(std::int64_t amount, std::string_view unit, Quota::Period period) {
  constexpr std::array periods{"hour", "day", "week", "month"};
  return fmt::format("{} {} each {} (UTC)", amount, unit,
                     periods.at(static_cast<std::size_t>(period)));
}

Texts say_allowances(const RateLimit& limit) {
  if (limit.deny) return {"nothing: they are denied"};
  Texts phrases;
  const auto add = [&](const std::optional<std::int64_t>& amount, std::string_view what) {
    if (amount) phrases.push_back(fmt::format("{} {}", *amount, what));
  };
  if (limit.requests) phrases.push_back(say_rate(*limit.requests, "requests"));
  if (limit.tokens) phrases.push_back(say_rate(*limit.tokens, "tokens"));
  add(limit.concurrency, "open at once");
  if (const auto& quota = limit.quota) {
    if (quota->requests) phrases.push_back(say_quota(*quota->requests, "requests", quota->period));
    if (quota->tokens) phrases.push_back(say_quota(*quota->tokens, "tokens", quota->period));
  }
  add(limit.max_input_tokens, "input tokens in one request");
  add(limit.max_output_tokens, "output tokens for one request");
  return phrases;
}

std::string say_counting(const RateLimit& limit) {
  const Texts per = say_each(limit.per, [](auto& dimension) { return in_words(dimension); });
  return fmt::format(
      "{}, {}", per.empty() ? "together" : fmt::format("for each {}", fmt::join(per, " and ")),
      limit.scope == RateLimit::Scope::global ? "across all replicas" : "by each replica");
}

}  // namespace

std::string in_words(const apf::Dimension& dimension) {
  constexpr std::array names{"user", "group:", "namespace", "model", "address", "header:"};
  return names.at(static_cast<std::size_t>(dimension.kind)) + dimension.argument;
}

std::vector<std::pair<std::string, std::string>> in_words(const RateLimit& limit) {
  std::vector<std::pair<std::string, std::string>> lines{{"applies to", say_match(limit.match)}};
  if (limit.except) lines.emplace_back("except", say_match(*limit.except));
  for (std::string& phrase : say_allowances(limit)) lines.emplace_back("allows", std::move(phrase));
  if (!limit.deny) lines.emplace_back("counted", say_counting(limit));
  if (limit.shadow) {
    lines.emplace_back("shadow", "it only counts and reports; nothing is refused");
  } else if (limit.max_wait > Duration{}) {
    lines.emplace_back("paces",
                       "for up to " + format_duration(limit.max_wait) + " before refusing");
  }
  return lines;
}

std::string in_words(const EventLimit& limit) {
  constexpr std::array whose{"in all", "for each namespace", "for each user",
                             "for each source and object"};
  return fmt::format("{}, {}",
                     say_rate({limit.qps, std::chrono::seconds{1}, limit.burst}, "event writes"),
                     whose.at(static_cast<std::size_t>(limit.type)));
}

}  // namespace fairgate::config
