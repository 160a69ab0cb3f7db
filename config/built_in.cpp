#include "config/built_in.hpp"

#include <boost/uuid/name_generator_sha1.hpp>
#include <boost/uuid/uuid_io.hpp>

#include <algorithm>
#include <map>

#include "apf/seats.hpp"
#include "config/text.hpp"

namespace fairgate::config {
namespace {

using apf::Subject;
using Subjects = std::vector<Subject>;

Subject user(const char* name) { return {Subject::Kind::user, name}; }
Subject group(const char* name) { return {Subject::Kind::group, name}; }

apf::Rule everything(Subjects subjects) {
  return {std::move(subjects), {{{"*"}, {"*"}, {"*"}, {"*"}, true}}, {{{"*"}, {"*"}}}};
}

apf::ResourceRule leases(std::vector<std::string> verbs) {
  return {std::move(verbs), {"coordination.k8s.io"}, {"leases"}, {"*"}};
}

apf::FlowSchema schema(const char* name, std::int32_t precedence, const char* level,
                       std::optional<apf::Dimension> flow, apf::Rule rule) {
  return {
      name, derived_uid("FlowSchema", name), level, precedence, std::move(flow), {std::move(rule)}};
}

apf::PriorityLevel level(const char* name, std::int32_t shares, std::int32_t lendable_percent,
                         std::optional<apf::Queuing> queuing) {
  return {.name = name,
          .uid = derived_uid("PriorityLevelConfiguration", name),
          .exempt = std::string_view{name} == "exempt",
          .shares = shares,
          .lendable_percent = lendable_percent,
          .queuing = queuing};
}

apf::FlowSchema exempt_schema() {
  return schema("exempt", 1, "exempt", std::nullopt, everything({group("system:masters")}));
}

ApfObjects kubernetes_objects() {
  const apf::Dimension by_user{apf::Dimension::Kind::user};
  const apf::Dimension by_namespace{apf::Dimension::Kind::namespace_name};
  const Subjects everyone{group("system:unauthenticated"), group("system:authenticated")};
  const Subject nodes = group("system:nodes");
  const Subject manager = user("system:kube-controller-manager");
  const Subject scheduler = user("system:kube-scheduler");
  const Subject kube_system{Subject::Kind::service_account, "*", "kube-system"};
  const apf::Rule probes{everyone, {}, {{{"get"}, {"/healthz", "/readyz", "/livez"}}}};
  const apf::Rule elections{{manager, scheduler, kube_system},
                            {leases({"get", "create", "update"})}};
  const apf::Rule heartbeats{
      {nodes}, {{{"*"}, {""}, {"nodes", "nodes/status"}, {"*"}, true}, leases({"*"})}};
  return {
      {exempt_schema(), schema("probes", 2, "exempt", std::nullopt, probes),
       schema("system-leader-election", 100, "leader-election", by_user, elections),
       schema("system-node-high", 400, "node-high", by_user, heartbeats),
       schema("system-nodes", 500, "system", by_user, everything({nodes})),
       schema("kube-controller-manager", 800, "workload-high", by_namespace, everything({manager})),
       schema("kube-scheduler", 800, "workload-high", by_namespace, everything({scheduler})),
       schema("kube-system-service-accounts", 900, "workload-high", by_namespace,
              everything({kube_system})),
       schema("service-accounts", 9000, "workload-low", by_user,
              everything({group("system:serviceaccounts")})),
       schema("global-default", 9900, "global-default", by_user, everything(everyone)),
       schema("catch-all", 10000, "catch-all", by_user, everything(everyone))},
      {level("catch-all", 5, 0, std::nullopt), level("exempt", 0, 0, std::nullopt),
       level("global-default", 20, 50, {{128, 6, 50}}),
       level("leader-election", 10, 0, {{16, 4, 50}}), level("node-high", 40, 25, {{64, 6, 50}}),
       level("system", 30, 33, {{64, 6, 50}}), level("workload-high", 40, 50, {{128, 6, 50}}),
       level("workload-low", 100, 90, {{128, 6, 50}})}};
}

ApfObjects inference_objects() {
  return {{exempt_schema(),
           schema("default", 10000, "default", apf::Dimension{}, everything({group("*")}))},
          {level("default", 30, 100, {{1024, 2, 500}}), level("exempt", 0, 0, std::nullopt)}};
}

}  // namespace

std::string derived_uid(std::string_view kind, std::string_view name) {
  const boost::uuids::name_generator_sha1 generate{boost::uuids::ns::url()};
  return to_string(generate("fairgate:" + std::string{kind} + "/" + std::string{name}));
}

const ApfObjects& built_in_objects(Protocol protocol) {
  static const ApfObjects kubernetes = kubernetes_objects();
  static const ApfObjects inference = inference_objects();
  return protocol == Protocol::kubernetes ? kubernetes : inference;
}

std::optional<bool> auto_update(std::string_view value) {
  if (contains(Words{"1", "t", "T", "true", "True", "TRUE"}, value)) return true;
  if (contains(Words{"0", "f", "F", "false", "False", "FALSE"}, value)) return false;
  return std::nullopt;
}

bool applies_to(const apf::FlowSchema& schema, const Backend& backend) {
  return schema.backends.empty() || contains(schema.backends, backend.name);
}

ApfObjects effective_objects(const Backend& backend, const ApfObjects& files,
                             const ApfObjects& cluster, const ApfObjects* base) {
  if (base == nullptr) base = &built_in_objects(backend.protocol);
  std::map<std::string_view, const apf::FlowSchema*> schemas;
  std::map<std::string_view, const apf::PriorityLevel*> levels;
  // A schema for other backends replaces none here, but it tells whose its level is.
  ApfObjects all;
  const std::array layers{base, &cluster, &files};
  for (const ApfObjects* layer : layers) {
    for (const apf::PriorityLevel& entry : layer->levels) levels[entry.name] = &entry;
  }
  for (const ApfObjects* layer : layers) {
    for (const apf::FlowSchema& entry : layer->schemas) {
      // It takes what no other does, so one that dangles must not replace one that works.
      if (entry.name == "default" && schemas.contains(entry.name) && !levels.contains(entry.level))
        continue;
      if (applies_to(entry, backend)) {
        schemas[entry.name] = &entry;
      } else {
        all.schemas.push_back(entry);
      }
    }
  }
  for (const auto& [name, entry] : schemas) all.schemas.push_back(*entry);
  for (const auto& [name, entry] : levels) all.levels.push_back(*entry);
  apf::Objects kept = apf::objects_for_backend(all.schemas, all.levels, backend.name);
  std::stable_sort(kept.schemas.begin(), kept.schemas.end(),
                   [](const auto& a, const auto& b) { return a.precedence < b.precedence; });
  return {std::move(kept.schemas), std::move(kept.levels)};
}

}  // namespace fairgate::config
