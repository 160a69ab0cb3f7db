#include "gateway/policy/limits/limits.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "config/duration.hpp"
#include "config/limits_in_words.hpp"
#include "gateway/policy/limits/match.hpp"

namespace fairgate::policy {
namespace {

using config::RateLimit;
using ratelimit::Rule;

std::string_view unit_name(bool of_tokens) { return of_tokens ? "tokens" : "requests"; }

Measure bucket(const config::Rate& rate, bool of_tokens) {
  const double seconds = std::chrono::duration<double>{rate.period}.count();
  const auto window = std::chrono::ceil<std::chrono::seconds>(rate.period);
  const double per_second = static_cast<double>(rate.limit) / seconds;
  return {.field = unit_name(of_tokens),
          .rule = {Rule::Kind::bucket, static_cast<double>(rate.burst), per_second},
          .of_tokens = of_tokens,
          .allows = fmt::format("{} {} every {}", rate.limit, unit_name(of_tokens),
                                config::format_duration(rate.period)),
          .policy = fmt::format(";q={:.0f};w={}", per_second * static_cast<double>(window.count()),
                                window.count())};
}

Measure slots(std::int64_t count) {
  return {.field = "concurrency",
          .rule = {Rule::Kind::slots, static_cast<double>(count)},
          .allows = fmt::format("{} requests open at once", count),
          .policy = fmt::format(R"(;q={};qu="concurrent-requests")", count)};
}

Measure quota(std::int64_t size, config::Quota::Period period, bool of_tokens) {
  constexpr std::array names{"an hour", "a day", "a week", "a month"};
  constexpr std::array hours{1, 24, 7 * 24, 30 * 24};
  const auto index = static_cast<std::size_t>(period);
  return {.field = of_tokens ? "quota.tokens" : "quota.requests",
          .rule = {Rule::Kind::quota, static_cast<double>(size), 0,
                   static_cast<ratelimit::Period>(period)},
          .of_tokens = of_tokens,
          .allows = fmt::format("{} {} {}", size, unit_name(of_tokens), names.at(index)),
          .policy = fmt::format(";q={};w={}", size, hours.at(index) * 3600)};
}

std::vector<Measure> measures_of(const RateLimit& limit) {
  std::vector<Measure> found;
  if (limit.requests) found.push_back(bucket(*limit.requests, false));
  if (limit.concurrency) found.push_back(slots(*limit.concurrency));
  if (const auto& totals = limit.quota) {
    if (totals->requests) found.push_back(quota(*totals->requests, totals->period, false));
    if (totals->tokens) found.push_back(quota(*totals->tokens, totals->period, true));
  }
  if (limit.tokens) found.push_back(bucket(*limit.tokens, true));
  return found;
}

std::string for_each_of(const RateLimit& limit) {
  std::string words;
  for (const apf::Dimension& dimension : limit.per) {
    words.append(words.empty() ? " for each " : " and ").append(config::in_words(dimension));
  }
  return words;
}

std::shared_ptr<ratelimit::Meter> meter_for(const Measure& measure, const Limit* previous,
                                            const Limits::Options& options) {
  if (previous != nullptr) {
    for (const auto& old : previous->measures) {
      if (old->field == measure.field) return old->meter;
    }
  }
  return std::make_shared<ratelimit::Meter>(measure.rule, options.seed, options.max_keys);
}

Limit prepare(const RateLimit& settings, const Limit* previous, const Limits::Options& options) {
  Limit limit{.settings = settings,
              .depends_on_model = depends_on_model(settings),
              .matches_all = settings.match == config::RequestMatch{} && !settings.except,
              .plain = !settings.shadow && settings.max_wait == Duration{} && !settings.deny &&
                       !settings.tokens && !settings.max_input_tokens,
              .per{settings.per.begin(), settings.per.end()},
              .tally = previous != nullptr ? previous->tally : std::make_shared<LimitTally>()};
  for (Measure& measure : measures_of(settings)) {
    measure.limit = settings.name;
    measure.max_wait = settings.max_wait;
    measure.shadow = settings.shadow;
    measure.global = settings.scope == RateLimit::Scope::global;
    measure.durable = options.durable && measure.is(Rule::Kind::quota);
    measure.meter = meter_for(measure, previous, options);
    measure.allows += for_each_of(settings);
    measure.policy_name = limit.measures.empty()
                              ? fmt::format(R"("{}")", settings.name)
                              : fmt::format(R"("{}/{}")", settings.name, measure.field);
    measure.policy.insert(0, measure.policy_name);
    limit.measures.push_back(std::make_shared<const Measure>(std::move(measure)));
  }
  return limit;
}

}  // namespace

Limits::Limits(const config::Config& config, const Limits* previous, const Options& options)
    : events_{config.event_limits, previous != nullptr ? &previous->events_ : nullptr},
      replicas_{config.gateway.replicas} {
  std::unordered_map<std::string_view, const Limit*> before;
  if (previous != nullptr) {
    for (const Limit& limit : previous->limits_) before[limit.settings.name] = &limit;
  }
  limits_.reserve(config.rate_limits.size());
  for (const RateLimit& settings : config.rate_limits) {
    const Limit* limit = &limits_.emplace_back(prepare(settings, before[settings.name], options));
    const config::RequestMatch& match = settings.match;
    for (const std::string& user : match.users) by_user_[user].push_back(limit);
    if (!match.users.empty()) continue;
    for (const std::string& group : match.groups) by_group_[group].push_back(limit);
    if (match.groups.empty()) for_anyone_.push_back(limit);
  }
}

void Limits::commit(const Clocks& now) const {
  for (const auto& measure : measures()) {
    measure->meter->set_rule(measure->rule, measure->moment(now));
  }
}

std::vector<std::shared_ptr<const Measure>> Limits::measures() const {
  std::vector<std::shared_ptr<const Measure>> found;
  for (const Limit& limit : limits_) {
    found.insert(found.end(), limit.measures.begin(), limit.measures.end());
  }
  return found;
}

const std::vector<const Limit*>& Limits::applying(const config::Backend& backend,
                                                  const Call& call) const {
  thread_local std::vector<const Limit*> found;
  found.clear();
  const auto try_all = [&](const std::vector<const Limit*>& candidates) {
    for (const Limit* limit : candidates) {
      if (limit->matches_all || applies(limit->settings, backend, call)) found.push_back(limit);
    }
  };
  const auto try_named = [&](const Index& index, std::string_view name) {
    if (const auto entry = index.find(name); entry != index.end()) try_all(entry->second);
  };
  try_all(for_anyone_);
  if (by_user_.empty() && by_group_.empty()) return found;
  try_named(by_user_, call.request.user);
  for (const std::string& group : call.request.groups) try_named(by_group_, group);
  std::sort(found.begin(), found.end());
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

}  // namespace fairgate::policy
