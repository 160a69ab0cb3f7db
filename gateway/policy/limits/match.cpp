#include "gateway/policy/limits/match.hpp"

#include <algorithm>

#include "apf/sha256.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::policy {
namespace {

using config::RequestMatch;
using Texts = std::vector<std::string>;

bool any_or_none(const auto& entries, auto&& matches) {
  return entries.empty() || std::any_of(entries.begin(), entries.end(), matches);
}

bool lists(const Texts& entries, std::string_view value) {
  return any_or_none(entries, [value](const std::string& entry) { return entry == value; });
}

// `pods` covers its subresources too; `pods/exec` only that one.
bool names_resource(std::string_view entry, const apf::Request& request) {
  return request.is_resource && take_until(entry, '/') == request.resource &&
         (entry.empty() || entry == request.subresource);
}

bool matches(const RequestMatch& match, const config::Backend& backend, const Call& call) {
  const apf::Request& request = call.request;
  const auto in_group = [&](const std::string& group) {
    return std::find(request.groups.begin(), request.groups.end(), group) != request.groups.end();
  };
  const auto in_level = [&](const std::string& level) {
    return call.classification && backend.levels[call.classification->level].name == level;
  };
  const auto for_model = [&](const std::string& pattern) {
    return !request.model.empty() && apf::matches_pattern(pattern, request.model);
  };
  return lists(match.users, request.user) && any_or_none(match.groups, in_group) &&
         any_or_none(match.models, for_model) && lists(match.verbs, request.verb) &&
         any_or_none(match.resources, [&](auto& name) { return names_resource(name, request); }) &&
         lists(match.namespaces, request.namespace_name) && lists(match.methods, request.method) &&
         any_or_none(match.path_prefixes,
                     [&](auto& prefix) { return has_path_prefix(request.path, prefix); }) &&
         any_or_none(match.headers, [&](auto& header) { return header.matches(request); }) &&
         any_or_none(match.source_cidrs, [&](auto& cidr) { return cidr.contains(call.address); }) &&
         any_or_none(match.priority_levels, in_level) && lists(match.backends, backend.name);
}

bool depends_on_model(const RequestMatch& match) {
  return !match.models.empty() || !match.priority_levels.empty() || !match.backends.empty();
}

void escape_from(std::size_t start, std::string& key) {
  if (key.find('|', start) == std::string::npos && key.find('\\', start) == std::string::npos) {
    return;
  }
  const std::string value = key.substr(start);
  key.resize(start);
  for (const char c : value) {
    if (c == '|' || c == '\\') key += '\\';
    key += c;
  }
}

}  // namespace

[[gnu::noinline]] bool applies(const config::RateLimit& limit, const config::Backend& backend,
                               const Call& call) {
  return matches(limit.match, backend, call) &&
         !(limit.except && matches(*limit.except, backend, call));
}

bool depends_on_model(const config::RateLimit& limit) {
  return depends_on_model(limit.match) || (limit.except && depends_on_model(*limit.except)) ||
         std::ranges::count(limit.per, apf::Dimension::Kind::model, &apf::Dimension::kind) > 0;
}

std::optional<std::string_view> plain_key_of(std::span<const apf::Dimension> per,
                                             const apf::Request& request) {
  if (per.empty()) return "";
  if (per.size() > 1) return std::nullopt;
  const auto plain = apf::plain_value(per.front(), request);
  if (!plain) return std::nullopt;
  const std::string_view value = *plain;
  if (value.size() > max_key_bytes) return std::nullopt;
  return value;
}

[[gnu::noinline]] std::string key_of(const config::RateLimit& limit, const apf::Request& request) {
  constexpr std::size_t usual_bytes = 71;  // A service account and a namespace.
  std::string key;
  key.reserve(usual_bytes);
  for (const apf::Dimension& dimension : limit.per) {
    const std::size_t start = key.size();
    apf::append_value(dimension, request, key);
    if (&dimension == &limit.per.back()) break;
    escape_from(start, key);
    key += '|';
  }
  shorten_key(key);
  return key;
}

void shorten_key(std::string& key) {
  if (key.size() <= max_key_bytes) return;
  std::string mark = "...";
  append_fingerprint(key, mark);
  key.resize(max_key_bytes - mark.size());
  key += mark;
}

std::optional<std::int64_t> max_output_tokens(const config::Config& config,
                                              const config::Backend& backend, const Call& call) {
  std::optional<std::int64_t> tightest;
  for (const config::RateLimit& limit : config.rate_limits) {
    const auto& bound = limit.max_output_tokens;
    if (bound && !limit.shadow && (!tightest || bound < tightest) &&
        applies(limit, backend, call)) {
      tightest = bound;
    }
  }
  return tightest;
}

bool has_token_limit(const config::Config& config, const config::Backend& backend) {
  return std::ranges::any_of(config.rate_limits, [&](const config::RateLimit& limit) {
    return !limit.shadow && lists(limit.match.backends, backend.name) &&
           (limit.tokens || (limit.quota && limit.quota->tokens) || limit.max_input_tokens ||
            limit.max_output_tokens);
  });
}

}  // namespace fairgate::policy
