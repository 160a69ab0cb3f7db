#include "config/kinds.hpp"
#include "config/values.hpp"

namespace fairgate::config {
namespace {

// Exact in a double, and so in a store's scripts.
constexpr Range amount{1, 1'000'000'000'000'000};

std::optional<std::string> read_verb(const Field& field) { return lower(*read_name(field)); }

std::optional<std::string> read_method(const Field& field) {
  if (!is_http_token(field.text())) field.error("is not an HTTP method", "write it like POST");
  return upper(field.text());
}

std::optional<apf::HeaderMatch> read_header(const Field& field) {
  return parse_header_match(field, field.text());
}

// A list of NAME=VALUE, or a mapping of names to values.
std::vector<apf::HeaderMatch> read_headers(const Field& field) {
  if (!field.is_mapping()) return field.each(read_header);
  std::vector<apf::HeaderMatch> headers;
  for (const std::string& name : field.keys()) {
    const Field value = field[name];
    if (auto header = parse_header_match(value, name + "=" + value.text())) {
      headers.push_back(std::move(*header));
    }
  }
  return headers;
}

RequestMatch read_match(const Field& field) {
  field.allow({"users", "groups", "models", "verbs", "resources", "namespaces", "methods",
               "pathPrefixes", "headers", "sourceCIDRs", "priorityLevels", "backends"});
  return {.users = field["users"].each(read_name),
          .groups = field["groups"].each(read_name),
          .models = field["models"].each(read_model_pattern),
          .verbs = field["verbs"].each(read_verb),
          .resources = field["resources"].each(read_name),
          .namespaces = field["namespaces"].each(read_name),
          .methods = field["methods"].each(read_method),
          .path_prefixes = field["pathPrefixes"].each(read_path_prefix),
          .headers = read_headers(field["headers"]),
          .source_cidrs = field["sourceCIDRs"].each(read_cidr),
          .priority_levels = field["priorityLevels"].each(read_name),
          .backends = field["backends"].each(read_name)};
}

// An `except` that lists nothing leaves nothing out, where a `match` like it would match all.
std::optional<RequestMatch> read_except(const Field& field) {
  RequestMatch except = read_match(field);
  if (except == RequestMatch{}) return std::nullopt;
  return except;
}

std::optional<Rate> read_rate(const Field& field) {
  if (!field.present()) return std::nullopt;
  field.allow({"limit", "period", "burst"});
  for (const char* key : {"limit", "period"}) {
    if (!field[key].present()) field[key].error("is required", "write {limit: 10, period: 1s}");
  }
  Rate rate{field["limit"].integer(amount).value_or(1),
            field["period"].duration().value_or(Duration{1})};
  if (!field["burst"].present()) field["burst"].set(rate.limit);
  rate.burst = field["burst"].integer(amount).value_or(1);
  return rate;
}

std::optional<Quota> read_quota(const Field& field) {
  if (!field.present()) return std::nullopt;
  field.allow({"tokens", "requests", "period"});
  if (!field["tokens"].present() && !field["requests"].present()) {
    field.error("counts nothing", "add tokens or requests");
  }
  const auto period = field["period"].required_choice({"hour", "day", "week", "month"});
  return Quota{field["tokens"].integer(amount), field["requests"].integer(amount),
               static_cast<Quota::Period>(period.value_or(0))};
}

RateLimit::Scope read_scope(const Field& spec, const Gateway& gateway) {
  const bool has_quota = spec["quota"].present();
  const auto scope = static_cast<RateLimit::Scope>(
      spec["scope"].choice_or(has_quota && gateway.store ? 1 : 0, {"local", "global"}));
  if (scope == RateLimit::Scope::global && !gateway.store) {
    spec["scope"].error("global needs a store", "give the Gateway spec.store.url, or use local");
  }
  if (scope == RateLimit::Scope::local && has_quota && gateway.state_dir.empty()) {
    spec["quota"].error("a restart would forget what was spent",
                        "give the Gateway a spec.stateDir, or a spec.store for scope: global");
  }
  return scope;
}

std::int32_t read_positive(const Field& field) {
  if (!field.present()) field.error("is required", "write a number above 0");
  return static_cast<std::int32_t>(field.integer({.min = 1}).value_or(1));
}

std::optional<EventLimit> read_event_limit(const Field& field) {
  field.allow({"type", "qps", "burst", "cacheSize"});
  const auto type =
      field["type"].required_choice({"Server", "Namespace", "User", "SourceAndObject"});
  EventLimit limit{static_cast<EventLimit::Type>(type.value_or(0)), read_positive(field["qps"]),
                   read_positive(field["burst"])};
  if (limit.type == EventLimit::Type::server) return limit;
  limit.cache_size = field["cacheSize"].nonzero_or(limit.cache_size, {.min = 0});
  return limit;
}

}  // namespace

RateLimit read_rate_limit(const Field& object, const Gateway& gateway) {
  static const Words limits{"requests",       "tokens",          "concurrency", "quota",
                            "maxInputTokens", "maxOutputTokens", "deny"};
  Words known{"match", "except", "per", "scope", "maxWait", "shadow"};
  known.insert(known.end(), limits.begin(), limits.end());
  const Field spec = object["spec"];
  spec.allow(known);
  RateLimit limit{.name = read_own_envelope(object),
                  .match = read_match(spec["match"]),
                  .except = read_except(spec["except"]),
                  .per = spec["per"].each(read_dimension),
                  .scope = read_scope(spec, gateway),
                  .requests = read_rate(spec["requests"]),
                  .tokens = read_rate(spec["tokens"]),
                  .concurrency = spec["concurrency"].integer({.min = 1}),
                  .quota = read_quota(spec["quota"]),
                  .max_input_tokens = spec["maxInputTokens"].integer({.min = 1}),
                  .max_output_tokens = spec["maxOutputTokens"].integer({.min = 1}),
                  .max_wait = spec["maxWait"].duration_or(Duration{}, Duration{}),
                  .deny = spec["deny"].boolean_or(false),
                  .shadow = spec["shadow"].boolean_or(false)};
  const bool limits_something = limit.requests || limit.tokens || limit.concurrency ||
                                limit.quota || limit.max_input_tokens || limit.max_output_tokens ||
                                limit.deny;
  if (!limits_something && spec.errors() == 0) spec.error("limits nothing", suggest("", limits));
  return limit;
}

std::vector<EventLimit> read_event_limits(const Field& object) {
  object.allow({"apiVersion", "kind", "limits"});
  object["apiVersion"].require({"eventratelimit.admission.k8s.io/v1alpha1"});
  object["kind"].require({"Configuration"});
  std::vector<EventLimit> limits = object["limits"].each(read_event_limit);
  if (limits.empty()) {
    object["limits"].error("needs at least one limit", "add {type: Server, qps: 50, burst: 100}");
  }
  return limits;
}

}  // namespace fairgate::config
