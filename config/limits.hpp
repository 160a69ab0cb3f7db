// RateLimits and EventRateLimit's limits as plain values, validated and defaulted.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apf/request.hpp"
#include "apf/units.hpp"
#include "config/address.hpp"

namespace fairgate::config {

// Every list that is not empty must match; a list matches if any entry does.
struct RequestMatch {
  std::vector<std::string> users;
  std::vector<std::string> groups;
  std::vector<std::string> models;  // See `apf::matches_pattern`.
  std::vector<std::string> verbs;   // In lower case.
  std::vector<std::string> resources;
  std::vector<std::string> namespaces;
  std::vector<std::string> methods;  // In upper case.
  std::vector<std::string> path_prefixes;
  std::vector<apf::HeaderMatch> headers;
  std::vector<Cidr> source_cidrs;
  std::vector<std::string> priority_levels;
  std::vector<std::string> backends;
  bool operator==(const RequestMatch&) const = default;
};

// A token bucket that holds `burst` and gains `limit` each `period`. All three are positive.
struct Rate {
  std::int64_t limit = 0;
  Duration period{};
  std::int64_t burst = 0;
  bool operator==(const Rate&) const = default;
};

struct Quota {
  enum class Period { hour, day, week, month };
  std::optional<std::int64_t> tokens;  // At least one of these two.
  std::optional<std::int64_t> requests;
  Period period = Period::day;
  bool operator==(const Quota&) const = default;
};

struct RateLimit {
  enum class Scope { local, global };
  std::string name;
  RequestMatch match;
  std::optional<RequestMatch> except;
  std::vector<apf::Dimension> per;
  Scope scope = Scope::local;
  std::optional<Rate> requests;
  std::optional<Rate> tokens;
  std::optional<std::int64_t> concurrency;
  std::optional<Quota> quota;
  std::optional<std::int64_t> max_input_tokens;
  std::optional<std::int64_t> max_output_tokens;
  Duration max_wait{};
  bool deny = false;
  bool shadow = false;
  bool operator==(const RateLimit&) const = default;
};

struct EventLimit {
  enum class Type { server, namespace_name, user, source_and_object };
  Type type = Type::server;
  std::int32_t qps = 0;
  std::int32_t burst = 0;
  std::int32_t cache_size = 4096;
  bool operator==(const EventLimit&) const = default;
};

}  // namespace fairgate::config
