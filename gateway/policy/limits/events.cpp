#include "gateway/policy/limits/events.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "apf/sha256.hpp"
#include "apf/table.hpp"
#include "gateway/policy/limits/match.hpp"
#include "gateway/policy/url.hpp"
#include "ratelimit/rule.hpp"

namespace fairgate::policy {
namespace {

using Type = config::EventLimit::Type;

constexpr std::size_t remembered_events = 16384;

struct Bucket {
  double used = 0;
  Instant as_of;
};

struct KnownEvent {
  std::string key;
};

// Valid until the table's next use. Nobody can choose a text that collides with another's.
template <class T>
T& touch(apf::Table<T>& table, std::string_view key) {
  std::uint64_t id = 0;
  std::memcpy(&id, sha256(key).data(), sizeof id);
  T& value = table.acquire(id);
  table.release(value);
  return value;
}

}  // namespace

struct EventLimits::Buckets {
  explicit Buckets(std::int32_t cache_size) : by_key{static_cast<std::size_t>(cache_size)} {}

  std::string key_of(Type type, const apf::Request& request, const EventFacts& facts) {
    if (type == Type::server) return "";
    if (type == Type::namespace_name) return std::string{request.namespace_name};
    if (type == Type::source_and_object) return source_and_object(request, facts);
    std::string user;
    apf::append_value({apf::Dimension::Kind::user}, request, user);
    return user;
  }

  // A repeated event is a patch, which names neither. The apiserver has the stored object to go by;
  // we go by what was last written under that name, or else by the name.
  std::string source_and_object(const apf::Request& request, const EventFacts& facts) {
    std::string event = fmt::format("{}/{}", request.namespace_name,
                                    request.name.empty() ? facts.name : request.name);
    std::string& key = touch(by_name, event).key;
    if (!facts.source_and_object.empty()) key = facts.source_and_object;
    if (key.empty()) key = std::move(event);
    shorten_key(key);
    key.shrink_to_fit();
    return key;
  }

  bool take(const config::EventLimit& limit, std::string_view key, Instant now) {
    const ratelimit::Rule rule{.size = static_cast<double>(limit.burst),
                               .per_second = static_cast<double>(limit.qps)};
    Bucket& bucket = touch(by_key, key);
    bucket = {rule.drained(bucket.used, now - bucket.as_of), std::max(now, bucket.as_of)};
    if (bucket.used > rule.ceiling(1)) return false;
    bucket.used += 1;
    return true;
  }

  apf::Table<Bucket> by_key;
  apf::Table<KnownEvent> by_name{remembered_events};
};

EventLimits::EventLimits(const std::vector<config::EventLimit>& limits, const EventLimits* previous)
    : refused_{previous != nullptr ? previous->refused_ : std::make_shared<std::uint64_t>()} {
  std::vector<Entry> unclaimed = previous != nullptr ? previous->limits_ : std::vector<Entry>{};
  for (const config::EventLimit& settings : limits) {
    const auto same = std::ranges::find_if(unclaimed, [&](const Entry& old) {
      return old.buckets && old.settings.type == settings.type &&
             old.settings.cache_size == settings.cache_size;
    });
    limits_.push_back({settings, same != unclaimed.end()
                                     ? std::move(same->buckets)
                                     : std::make_shared<Buckets>(settings.cache_size)});
    if (settings.type == Type::source_and_object) reads_body_ = true;
  }
}

bool writes_event(const Call& call) {
  const apf::Request& request = call.request;
  return request.resource == "events" &&
         (request.api_group.empty() || request.api_group == "events.k8s.io") &&
         (request.verb == "create" || request.verb == "update" || request.verb == "patch") &&
         !query_value(call.query, "dryRun");
}

Verdict EventLimits::take(const Call& call, const EventFacts& facts, Instant now) const {
  constexpr std::array type_names{"Server", "Namespace", "User", "SourceAndObject"};
  std::vector<std::string> reached;
  for (const auto& [settings, buckets] : limits_) {
    const std::string key = buckets->key_of(settings.type, call.request, facts);
    if (buckets->take(settings, key, now)) continue;
    reached.push_back(fmt::format("limit reached on type {} for key {}",
                                  type_names.at(static_cast<std::size_t>(settings.type)), key));
  }
  if (reached.empty()) return std::nullopt;
  ++*refused_;
  const std::string causes =
      reached.size() == 1 ? reached.front() : fmt::format("[{}]", fmt::join(reached, ", "));
  // With no Retry-After, client-go drops the event instead of sending it again.
  return Refusal{
      .reason = Reason::rate_limit, .message = "Too many requests: " + causes, .limit = name};
}

}  // namespace fairgate::policy
