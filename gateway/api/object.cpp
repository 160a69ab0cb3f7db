#include "gateway/api/object.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <ctime>

#include "config/duration.hpp"
#include "gateway/policy/json_text.hpp"

namespace fairgate::api {
namespace {

using nlohmann::json;

constexpr const char* distinguisher_annotation = "fairgate/distinguisher";

json to_manifest(const apf::Subject& subject) {
  const json named{{"name", subject.name}};
  if (subject.kind == apf::Subject::Kind::user) return {{"kind", "User"}, {"user", named}};
  if (subject.kind == apf::Subject::Kind::group) return {{"kind", "Group"}, {"group", named}};
  return {{"kind", "ServiceAccount"},
          {"serviceAccount", {{"name", subject.name}, {"namespace", subject.namespace_name}}}};
}

json to_manifest(const apf::ResourceRule& rule) {
  json out{{"verbs", rule.verbs},
           {"apiGroups", rule.api_groups},
           {"resources", rule.resources},
           {"namespaces", rule.namespaces.empty() ? json() : json(rule.namespaces)}};
  if (rule.cluster_scope) out["clusterScope"] = true;
  return out;
}

json to_manifest(const apf::NonResourceRule& rule) {
  return {{"verbs", rule.verbs}, {"nonResourceURLs", rule.urls}};
}

json to_manifest(const apf::Rule& rule) {
  json out;
  for (const auto& entry : rule.subjects) out["subjects"] += to_manifest(entry);
  for (const auto& entry : rule.resource_rules) out["resourceRules"] += to_manifest(entry);
  for (const auto& entry : rule.non_resource_rules) out["nonResourceRules"] += to_manifest(entry);
  return out;
}

json spec_of(const apf::FlowSchema& schema, Strings& annotations) {
  json spec{{"priorityLevelConfiguration", {{"name", schema.level}}},
            {"matchingPrecedence", schema.precedence}};
  for (const apf::Rule& rule : schema.rules) spec["rules"] += to_manifest(rule);
  if (const auto& flow = schema.distinguisher) {
    using By = apf::Dimension::Kind;
    if (flow->kind == By::user || flow->kind == By::namespace_name) {
      spec["distinguisherMethod"]["type"] = flow->kind == By::user ? "ByUser" : "ByNamespace";
    } else {
      constexpr std::array words{"user", "group:", "namespace", "model", "address", "header:"};
      annotations[distinguisher_annotation] =
          words.at(static_cast<std::size_t>(flow->kind)) + flow->argument;
    }
  }
  const auto list = [&annotations](const char* key, const std::string& entry) {
    std::string& text = annotations[key];
    text += (text.empty() ? "" : ",") + entry;
  };
  for (const std::string& model : schema.models) list("fairgate/models", model);
  for (const std::string& backend : schema.backends) list("fairgate/backends", backend);
  for (const auto& header : schema.headers)
    list("fairgate/headers", header.name + "=" + header.value);
  return spec;
}

json spec_of(const apf::PriorityLevel& level, Strings& annotations) {
  if (level.preemptible) annotations["fairgate/preemptible"] = "true";
  if (level.max_queue_wait) {
    annotations["fairgate/max-queue-wait"] = config::format_duration(*level.max_queue_wait);
  }
  json seats{{"nominalConcurrencyShares", level.shares},
             {"lendablePercent", level.lendable_percent}};
  if (level.exempt) return {{"type", "Exempt"}, {"exempt", seats}};
  if (level.borrowing_limit_percent)
    seats["borrowingLimitPercent"] = *level.borrowing_limit_percent;
  seats["limitResponse"]["type"] = level.queuing ? "Queue" : "Reject";
  if (const auto& queuing = level.queuing) {
    seats["limitResponse"]["queuing"] = {{"queues", queuing->queues},
                                         {"handSize", queuing->hand_size},
                                         {"queueLengthLimit", queuing->queue_length_limit}};
  }
  return {{"type", "Limited"}, {"limited", seats}};
}

Strings strings_at(const json& manifest, const char* pointer) {
  Strings strings;
  for (const auto& entry : value_at(manifest, pointer).items()) {
    strings[entry.key()] = text_at(entry.value(), "");
  }
  return strings;
}

Time time_at(const json& manifest, const char* pointer) {
  std::tm parts{};
  if (strptime(text_at(manifest, pointer).c_str(), "%FT%TZ", &parts) == nullptr) return {};
  return Time{std::chrono::seconds{timegm(&parts)}};
}

std::string timestamp(Time time) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::time_t{time.time_since_epoch().count()}));
}

std::string conditions_json(const Object& object) {
  json conditions = json::array();
  const auto add = [&](const char* type, bool status, Time since, const char* reason,
                       const std::string& message) {
    conditions += json{{"type", type},
                       {"status", status ? "True" : "False"},
                       {"lastTransitionTime", timestamp(since)},
                       {"reason", reason},
                       {"message", message}};
  };
  if (const auto& dangling = object.dangling) {
    add("Dangling", dangling->status, dangling->since, dangling->status ? "NotFound" : "Found",
        fmt::format("The PriorityLevelConfiguration \"{}\" {}", object.schema()->level,
                    dangling->status ? "does not exist, so this FlowSchema is skipped" : "exists"));
  }
  // In the status, which a loader ignores, so that a dump can be used elsewhere as it is.
  if (!object.owner.empty())
    add("ReadOnly", true, object.created, "Owned", "Owned by " + object.owner);
  return dump(conditions);
}

}  // namespace

void Object::set_uid(const std::string& text) {
  uid = text;
  std::visit([&text](auto& held) { held.uid = text; }, value);
}

bool Object::says_the_same(const Object& other) const {
  return uid == other.uid && labels == other.labels && annotations == other.annotations &&
         spec == other.spec && owner == other.owner;
}

std::size_t Object::bytes() const {
  std::size_t total = key.name.size() + spec.size();
  for (const Strings* strings : {&labels, &annotations}) {
    for (const auto& [name, text] : *strings) total += name.size() + text.size();
  }
  return total;
}

Key key_of(const config::ApfObject& value) {
  return {std::holds_alternative<apf::FlowSchema>(value) ? schema_kind : level_kind,
          std::visit([](const auto& held) { return held.name; }, value)};
}

Object describe(const config::ApfObject& value) {
  Object object{.key = key_of(value), .value = value};
  std::visit(
      [&object](const auto& held) {
        object.uid = held.uid;
        object.spec = dump(spec_of(held, object.annotations));
      },
      value);
  return object;
}

std::optional<Object> decode(const std::string& json_text, config::Diagnostics& diagnostics) {
  const auto value =
      config::decode_apf_object(json_text, "", config::UnknownFields::ignore, diagnostics);
  if (!value) return std::nullopt;
  const json manifest = json::parse(json_text);
  Object object = describe(*value);
  object.generate_name = text_at(manifest, "/metadata/generateName");
  object.labels = strings_at(manifest, "/metadata/labels");
  object.annotations = strings_at(manifest, "/metadata/annotations");
  if (object.schema() != nullptr && object.annotations.contains(distinguisher_annotation)) {
    // The annotation has taken the place of the spec's method in the value.
    json spec = json::parse(object.spec);
    const std::string type = text_at(manifest, "/spec/distinguisherMethod/type");
    spec.erase("distinguisherMethod");
    if (!type.empty()) spec["distinguisherMethod"]["type"] = type;
    object.spec = dump(spec);
  }
  if (const json& number = value_at(manifest, "/metadata/generation"); number.is_number_integer()) {
    object.generation = number;
  }
  object.revision =
      config::to_number<Revision>(text_at(manifest, "/metadata/resourceVersion")).value_or(0);
  object.created = time_at(manifest, "/metadata/creationTimestamp");
  if (object.schema() != nullptr && text_at(manifest, "/status/conditions/0/type") == "Dangling") {
    object.dangling = {text_at(manifest, "/status/conditions/0/status") == "True",
                       time_at(manifest, "/status/conditions/0/lastTransitionTime")};
  }
  return object;
}

std::string metadata_json(const Object& object) {
  json metadata{{"name", object.key.name},
                {"uid", object.uid},
                {"generation", object.generation},
                {"creationTimestamp", timestamp(object.created)}};
  if (object.revision != 0) metadata["resourceVersion"] = std::to_string(object.revision);
  if (!object.generate_name.empty()) metadata["generateName"] = object.generate_name;
  if (!object.labels.empty()) metadata["labels"] = object.labels;
  if (!object.annotations.empty()) metadata["annotations"] = object.annotations;
  return dump(metadata);
}

std::string to_json(const Object& object) {
  const std::string conditions = conditions_json(object);
  return fmt::format(R"({{"kind":"{}","apiVersion":"{}","metadata":{},"spec":{},"status":{{{}}}}})",
                     object.key.kind.name, group_version, metadata_json(object), object.spec,
                     conditions == "[]" ? "" : R"("conditions":)" + conditions);
}

std::string json_string(std::string_view text) {
  std::string out;
  policy::append_json_string(out, text);
  return out;
}

const json& value_at(const json& document, const char* pointer) {
  static const json absent;
  const json::json_pointer path{pointer};
  return document.contains(path) ? document.at(path) : absent;
}

std::string text_at(const json& document, const char* pointer) {
  const json& value = value_at(document, pointer);
  return value.is_string() ? value.get<std::string>() : "";
}

std::string dump(const json& document) {
  return document.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace fairgate::api
