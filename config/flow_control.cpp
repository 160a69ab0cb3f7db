#include "config/flow_control.hpp"

#include <fmt/format.h>

#include <cmath>

#include "config/built_in.hpp"
#include "config/values.hpp"

namespace fairgate::config {
namespace {

using Texts = std::vector<std::string>;

constexpr Range percent{0, 100};
constexpr int max_hand_bits = 60;

enum class Version { v1, v1beta3, v1beta2, v1beta1, v1alpha1 };

Version read_version(const Field& object) {
  const auto version = object["apiVersion"].required_choice(
      {"flowcontrol.apiserver.k8s.io/v1", "flowcontrol.apiserver.k8s.io/v1beta3",
       "flowcontrol.apiserver.k8s.io/v1beta2", "flowcontrol.apiserver.k8s.io/v1beta1",
       "flowcontrol.apiserver.k8s.io/v1alpha1"});
  return static_cast<Version>(version.value_or(0));
}

std::string read_uid(const Field& object, std::string_view kind, std::string_view name) {
  const std::string uid = object["metadata"]["uid"].text();
  return uid.empty() ? derived_uid(kind, name) : uid;
}

// An empty list is left out of the defaulted object.
template <typename Read>
auto read_list(const Field& list, Read read) {
  std::vector<decltype(read(list))> values;
  for (const Field& item : list.items()) values.push_back(read(item));
  if (values.empty()) list.erase();
  return values;
}

// A list that is not empty, in which * stands alone.
Texts read_selector(const Field& field) {
  Texts entries = field.texts();
  if (entries.empty()) field.error("needs at least one entry", R"(write ["*"] to match all)");
  if (entries.size() > 1 && contains(entries, "*")) {
    field.error("has * beside other entries", "keep either * or the others");
  }
  return entries;
}

Texts read_verbs(const Field& field) {
  static const Words known{
      "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "proxy"};
  Texts verbs = read_selector(field);
  if (contains(verbs, "*")) return verbs;
  for (const std::string& verb : verbs) {
    if (contains(known, verb)) continue;
    const bool is_method = contains(Words{"post", "put", "head", "options"}, lower(verb));
    field.error(quote(verb) + " is not a Kubernetes verb",
                is_method ? R"(write ["*"], the only way to match this method on a URL)"
                          : suggest(verb, known));
    break;
  }
  return verbs;
}

apf::ResourceRule read_resource_rule(const Field& field) {
  field.allow({"verbs", "apiGroups", "resources", "clusterScope", "namespaces"});
  apf::ResourceRule rule{.verbs = read_verbs(field["verbs"]),
                         .api_groups = read_selector(field["apiGroups"]),
                         .resources = read_selector(field["resources"]),
                         .cluster_scope = field["clusterScope"].boolean().value_or(false)};
  if (!rule.cluster_scope) field["clusterScope"].erase();
  const Field namespaces = field["namespaces"];
  if (rule.cluster_scope && namespaces.items().empty()) {
    namespaces.set_null();
    return rule;
  }
  rule.namespaces = read_selector(namespaces);
  if (!contains(rule.namespaces, "*")) {
    for (const Field& item : namespaces.items()) check_dns_label(item);
  }
  return rule;
}

void check_url(const Field& field) {
  const std::string url = field.text();
  const std::string stem = url.ends_with("/*") ? url.substr(0, url.size() - 1) : url;
  if (stem.starts_with('/') && stem.find_first_of(" *") == std::string::npos &&
      stem.find("//") == std::string::npos) {
    return;
  }
  field.error(quote(url) + " is not a path pattern",
              "start it with /, and use no space, no // and no * but a final /*");
}

apf::NonResourceRule read_non_resource_rule(const Field& field) {
  field.allow({"verbs", "nonResourceURLs"});
  apf::NonResourceRule rule{read_verbs(field["verbs"]), read_selector(field["nonResourceURLs"])};
  if (!contains(rule.urls, "*")) {
    for (const Field& item : field["nonResourceURLs"].items()) check_url(item);
  }
  return rule;
}

apf::Subject read_subject(const Field& field) {
  static const Words kinds{"User", "Group", "ServiceAccount"};
  static const Words members{"user", "group", "serviceAccount"};
  field.allow({"kind", "user", "group", "serviceAccount"});
  const auto kind = field["kind"].required_choice(kinds);
  if (!kind) return {};
  const std::string since = fmt::format("when kind is {}", kinds[*kind]);
  for (const std::string_view other : members) {
    if (other != members[*kind]) field[other].forbid("is not allowed " + since);
  }

  apf::Subject subject{.kind = static_cast<apf::Subject::Kind>(*kind)};
  const Field member = field[members[*kind]];
  if (!member.present()) {
    member.error("is required " + since, fmt::format("add {}: {{name: NAME}}", members[*kind]));
  } else if (subject.kind == apf::Subject::Kind::service_account) {
    member.allow({"name", "namespace"});
    subject.name = member["name"].text() == "*" ? "*" : read_dns_subdomain(member["name"]);
    subject.namespace_name = member["namespace"].text();
    check_dns_label(member["namespace"]);
  } else {
    member.allow({"name"});
    subject.name = member["name"].required_text(R"(write a name, or "*" for all)");
  }
  return subject;
}

apf::Rule read_rule(const Field& field) {
  field.allow({"subjects", "resourceRules", "nonResourceRules"});
  apf::Rule rule{read_list(field["subjects"], read_subject),
                 read_list(field["resourceRules"], read_resource_rule),
                 read_list(field["nonResourceRules"], read_non_resource_rule)};
  if (rule.subjects.empty()) {
    field["subjects"].error("needs at least one subject",
                            R"(add one, such as {kind: Group, group: {name: "*"}})");
  }
  if (rule.resource_rules.empty() && rule.non_resource_rules.empty()) {
    field.error("matches no request", "add resourceRules or nonResourceRules");
  }
  return rule;
}

std::optional<apf::Dimension> read_distinguisher(const Field& field) {
  if (!field.present()) return std::nullopt;
  field.allow({"type"});
  const bool by_namespace = field["type"].required_choice({"ByUser", "ByNamespace"}) == 1U;
  return apf::Dimension{by_namespace ? apf::Dimension::Kind::namespace_name
                                     : apf::Dimension::Kind::user};
}

// The annotations, once those under fairgate/ are known to be among `known`.
Field our_annotations(const Field& object, std::string_view name, const Words& known) {
  Field annotations = object["metadata"]["annotations"];
  for (const std::string& key : annotations.keys()) {
    if (!key.starts_with("fairgate/")) continue;
    if (!contains(known, key)) {
      annotations[key].unknown("annotation", key, known);
    } else if (is_mandatory(name)) {
      annotations[key].forbid("cannot be set on a mandatory object");
    }
  }
  return annotations;
}

Texts read_comma_list(const Field& field) {
  Texts entries = comma_list(field.text());
  if (entries.empty()) field.forbid("lists nothing");
  return entries;
}

void read_schema_annotations(const Field& object, apf::FlowSchema& schema) {
  const Field annotations = our_annotations(
      object, schema.name,
      {"fairgate/models", "fairgate/backends", "fairgate/headers", "fairgate/distinguisher"});
  const Field models = annotations["fairgate/models"];
  schema.models = read_comma_list(models);
  for (const std::string& model : schema.models) check_model_pattern(models, model);
  schema.backends = read_comma_list(annotations["fairgate/backends"]);
  const Field headers = annotations["fairgate/headers"];
  for (const std::string& entry : read_comma_list(headers)) {
    if (auto header = parse_header_match(headers, entry)) schema.headers.push_back(*header);
  }
  if (const Field flow = annotations["fairgate/distinguisher"]; flow.present()) {
    schema.distinguisher = read_dimension(flow);
  }
}

// Every error under `spec` also makes it differ, though the bad value reads as its default.
template <typename Object>
void check_mandatory(const Field& spec, Object object, const std::vector<Object>& built_in,
                     bool has_errors) {
  if (!is_mandatory(object.name)) return;
  const Object& fixed = *find_named(built_in, object.name);
  object.uid = fixed.uid;
  if (has_errors || object != fixed) {
    spec.error("differs from the fixed spec of the mandatory " + quote(object.name),
               "remove this object, which is built in, or give it another name");
  }
}

apf::Queuing read_queuing(const Field& field) {
  field.allow({"queues", "handSize", "queueLengthLimit"});
  apf::Queuing queuing;
  const Field hand = field["handSize"];
  const std::size_t errors_before = field.errors();
  queuing.hand_size = hand.nonzero_or(queuing.hand_size, {.min = 1});
  const bool hand_valid = field.errors() == errors_before;
  queuing.queue_length_limit =
      field["queueLengthLimit"].nonzero_or(queuing.queue_length_limit, {.min = 1});
  // The hand is judged against the number as written, in range or not.
  const Field queues = field["queues"];
  queuing.queues = queues.nonzero_or(queuing.queues, {1, 10'000'000});
  queuing.queues = to_number<std::int32_t>(queues.json_text()).value_or(queuing.queues);
  if (!hand_valid) return queuing;

  if (queuing.hand_size > queuing.queues) {
    hand.error(fmt::format("{} is more than the {} queues", queuing.hand_size, queuing.queues),
               "lower handSize or raise queues");
  } else if (const double bits = std::log2(queuing.queues);
             std::ceil(bits * queuing.hand_size) > max_hand_bits) {
    hand.error(
        fmt::format("dealing {} of {} queues takes more than {} bits of a hash", queuing.hand_size,
                    queuing.queues, max_hand_bits),
        fmt::format("lower handSize to {}, or use fewer queues", std::floor(max_hand_bits / bits)));
  }
  return queuing;
}

std::optional<apf::Queuing> read_limit_response(const Field& field) {
  field.allow({"type", "queuing"});
  const auto type = field["type"].required_choice({"Queue", "Reject"});
  const Field queuing = field["queuing"];
  if (type == 1U) queuing.forbid("is not allowed when type is Reject");
  if (type != 0U) return std::nullopt;
  if (!queuing.present()) queuing.error("is required when type is Queue", "add queuing: {}");
  return read_queuing(queuing);
}

void read_limited(const Field& object, Version version, apf::PriorityLevel& level) {
  const Field field = object["spec"]["limited"];
  if (!field.present()) {
    return field.error("is required when type is Limited",
                       "add limited: {limitResponse: {type: Queue, queuing: {}}}");
  }
  const std::string_view shares =
      version <= Version::v1beta3 ? "nominalConcurrencyShares" : "assuredConcurrencyShares";
  field.allow({shares, "limitResponse", "lendablePercent", "borrowingLimitPercent"});
  const Field marker = object["metadata"]["annotations"]
                             ["flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares"];
  const bool keeps_zero =
      version == Version::v1 || (version == Version::v1beta3 && marker.present());
  // In v1beta3 absent is 0 too, and the marker keeps it.
  const std::int32_t absent = version == Version::v1beta3 && keeps_zero ? 0 : level.shares;
  level.shares = keeps_zero ? field[shares].integer_or(absent, {.min = 0})
                            : field[shares].nonzero_or(absent, {.min = 0});
  level.lendable_percent = field["lendablePercent"].integer_or(0, percent);
  if (const auto limit = field["borrowingLimitPercent"].integer({.min = 0})) {
    level.borrowing_limit_percent = static_cast<std::int32_t>(*limit);
  }
  level.queuing = read_limit_response(field["limitResponse"]);
}

void read_exempt(const Field& field, apf::PriorityLevel& level) {
  field.allow({"nominalConcurrencyShares", "lendablePercent"});
  level.shares = field["nominalConcurrencyShares"].integer_or(0, {.min = 0});
  level.lendable_percent = field["lendablePercent"].integer_or(0, percent);
}

void read_level_spec(const Field& object, Version version, apf::PriorityLevel& level) {
  const Field spec = object["spec"];
  spec.allow({"type", "limited", "exempt"});
  const std::size_t errors_before = spec.errors();
  const auto type = spec["type"].required_choice({"Limited", "Exempt"});
  level.exempt = type == 1U;
  if (type && level.exempt != (level.name == "exempt")) {
    spec["type"].error(R"(must be Exempt for the level named "exempt", and for no other)",
                       R"(to exempt requests, point their FlowSchema at the level "exempt")");
  }
  if (level.exempt) {
    spec["limited"].forbid("is not allowed when type is Exempt");
    level.shares = 0;
  } else if (type) {
    spec["exempt"].forbid("is not allowed when type is Limited");
    read_limited(object, version, level);
  }
  check_mandatory(spec, level, built_in_objects(Protocol::kubernetes).levels,
                  spec.errors() > errors_before);
  // After that check, because this part of the mandatory level is free.
  if (level.exempt) read_exempt(spec["exempt"], level);
}

void read_schema_spec(const Field& spec, apf::FlowSchema& schema) {
  spec.allow({"priorityLevelConfiguration", "matchingPrecedence", "distinguisherMethod", "rules"});
  const std::size_t errors_before = spec.errors();
  spec["priorityLevelConfiguration"].allow({"name"});
  schema.level = read_dns_subdomain(spec["priorityLevelConfiguration"]["name"]);
  schema.precedence = spec["matchingPrecedence"].nonzero_or(schema.precedence, {1, 10000});
  if (schema.precedence == 1 && schema.name != "exempt") {
    spec["matchingPrecedence"].error(R"(1 is kept for the schema named "exempt")", "use 2 or more");
  }
  schema.distinguisher = read_distinguisher(spec["distinguisherMethod"]);
  schema.rules = read_list(spec["rules"], read_rule);
  check_mandatory(spec, schema, built_in_objects(Protocol::kubernetes).schemas,
                  spec.errors() > errors_before);
}

}  // namespace

apf::FlowSchema read_flow_schema(const Field& object) {
  read_version(object);
  apf::FlowSchema schema{.name = read_envelope(object)};
  schema.uid = read_uid(object, "FlowSchema", schema.name);
  read_schema_spec(object["spec"], schema);
  read_schema_annotations(object, schema);
  return schema;
}

apf::PriorityLevel read_priority_level(const Field& object) {
  apf::PriorityLevel level{.name = read_envelope(object)};
  level.uid = read_uid(object, "PriorityLevelConfiguration", level.name);
  read_level_spec(object, read_version(object), level);
  const Field annotations =
      our_annotations(object, level.name, {"fairgate/preemptible", "fairgate/max-queue-wait"});
  level.preemptible = annotations["fairgate/preemptible"].choice({"true", "false"}) == 0U;
  level.max_queue_wait = annotations["fairgate/max-queue-wait"].duration();
  return level;
}

std::optional<ApfObject> decode_apf_object(const std::string& json_text, const std::string& source,
                                           UnknownFields unknown, Diagnostics& diagnostics) {
  Diagnostics found;
  std::optional<ApfObject> decoded;
  auto documents = parse_documents(source, json_text, found);
  if (documents.size() == 1) {
    const Field object{std::move(documents.front()), source, found, unknown};
    const auto kind = object["kind"].required_choice({"FlowSchema", "PriorityLevelConfiguration"});
    if (kind == 0U) decoded = read_flow_schema(object);
    if (kind == 1U) decoded = read_priority_level(object);
  } else if (found.empty()) {
    found.push_back({.file = source, .problem = "is not exactly one object"});
  }
  diagnostics.insert(diagnostics.end(), found.begin(), found.end());
  return has_errors(found) ? std::nullopt : decoded;
}

}  // namespace fairgate::config
