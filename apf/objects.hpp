// FlowSchemas and priority levels as plain values: validated, defaulted and of no API version.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apf/request.hpp"
#include "apf/units.hpp"

namespace fairgate::apf {

struct Subject {
  enum class Kind { user, group, service_account };
  Kind kind = Kind::user;
  std::string name;
  std::string namespace_name;  // Of a service account.
  bool operator==(const Subject&) const = default;
};

struct ResourceRule {
  std::vector<std::string> verbs;
  std::vector<std::string> api_groups;
  std::vector<std::string> resources;
  std::vector<std::string> namespaces;
  bool cluster_scope = false;
  bool operator==(const ResourceRule&) const = default;
};

struct NonResourceRule {
  std::vector<std::string> verbs;
  std::vector<std::string> urls;
  bool operator==(const NonResourceRule&) const = default;
};

struct Rule {
  std::vector<Subject> subjects;
  std::vector<ResourceRule> resource_rules;
  std::vector<NonResourceRule> non_resource_rules;
  bool operator==(const Rule&) const = default;
};

struct FlowSchema {
  std::string name;
  std::string uid;
  std::string level;
  std::int32_t precedence = 1000;
  std::optional<Dimension> distinguisher;  // From the spec, or from `fairgate/distinguisher`.
  std::vector<Rule> rules;

  // From the `fairgate/*` annotations. An empty list does not narrow the schema.
  std::vector<std::string> models;    // Any may match; see `matches_pattern`.
  std::vector<std::string> backends;  // Any may match.
  std::vector<HeaderMatch> headers;   // Any may match.
  bool operator==(const FlowSchema&) const = default;
};

struct Queuing {
  std::int32_t queues = 64;
  std::int32_t hand_size = 8;
  std::int32_t queue_length_limit = 50;
  bool operator==(const Queuing&) const = default;
};

struct PriorityLevel {
  std::string name;
  std::string uid;
  bool exempt = false;
  std::int32_t shares = 30;
  std::int32_t lendable_percent = 0;
  std::optional<std::int32_t> borrowing_limit_percent;  // Absent: no limit.
  std::optional<Queuing> queuing;                       // Absent: a Reject or exempt level.

  // From the `fairgate/*` annotations.
  bool preemptible = false;
  std::optional<Duration> max_queue_wait;
  bool operator==(const PriorityLevel&) const = default;
};

}  // namespace fairgate::apf
