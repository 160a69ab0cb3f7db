#include "gateway/api/reads.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace fairgate::api {
namespace {

using Texts = std::vector<std::string>;

constexpr std::string_view none = R"("<none>")";

template <class Number>
Number number_option(const Request& request, std::string_view name) {
  const std::string text = request.option(name);
  const auto number = config::to_number<Number>(text.empty() ? "0" : text);
  if (!number) throw bad_request(fmt::format("{} must be a whole number", name));
  return *number;
}

policy::Selector parsed(std::optional<policy::Selector> selector, std::string_view name) {
  if (!selector) throw bad_request(fmt::format("{} is malformed", name));
  return std::move(*selector);
}

Failure unknown_revision() {
  return {410, "Expired", "that resourceVersion is too old, or of another process: list again"};
}

// With the precision that kubectl's users know: 90s, 3m20s, 45m, 5h30m, 20h, 3d4h, 30d.
std::string age(std::chrono::seconds elapsed) {
  const std::int64_t seconds = std::max<std::int64_t>(elapsed.count(), 0);
  const std::int64_t minutes = seconds / 60;
  const std::int64_t hours = minutes / 60;
  const auto spell = [](std::int64_t whole, char unit, std::int64_t rest, char small) {
    return fmt::format("{}{}", whole, unit) + (rest == 0 ? "" : fmt::format("{}{}", rest, small));
  };
  if (minutes < 2) return fmt::format("{}s", seconds);
  if (hours < 3) return spell(minutes, 'm', minutes < 10 ? seconds % 60 : 0, 's');
  if (hours < 48) return spell(hours, 'h', hours < 8 ? minutes % 60 : 0, 'm');
  return spell(hours / 24, 'd', hours / 24 < 8 ? hours % 24 : 0, 'h');
}

// kube-apiserver's, and Owner.
std::string columns_of(const Kind& kind) {
  const config::Words names = kind == schema_kind
                                  ? config::Words{"Name",
                                                  "PriorityLevel",
                                                  "MatchingPrecedence",
                                                  "DistinguisherMethod",
                                                  "Age",
                                                  "MissingPL",
                                                  "Owner"}
                                  : config::Words{"Name",   "Type",     "NominalConcurrencyShares",
                                                  "Queues", "HandSize", "QueueLengthLimit",
                                                  "Age",    "Owner"};
  Texts columns;
  for (const std::string_view name : names) {
    columns.push_back(fmt::format(
        R"({{"name":"{}","type":"string","format":"{}","description":"","priority":0}})", name,
        columns.empty() ? "name" : ""));
  }
  return fmt::format("{}", fmt::join(columns, ","));
}

std::string method_of(const Object& object, const apf::FlowSchema& schema) {
  const auto stated = object.annotations.find("fairgate/distinguisher");
  if (stated != object.annotations.end()) return json_string(stated->second);
  if (!schema.distinguisher) return std::string{none};
  return schema.distinguisher->kind == apf::Dimension::Kind::user ? R"("ByUser")"
                                                                  : R"("ByNamespace")";
}

std::string cells_of(const Object& object, Time now) {
  const std::string name = json_string(object.key.name);
  const std::string old = json_string(age(now - object.created));
  const std::string owner = json_string(object.owner.empty() ? "api" : object.owner);
  if (const apf::FlowSchema* schema = object.schema()) {
    return fmt::format(R"({},{},{},{},{},"{}",{})", name, json_string(schema->level),
                       schema->precedence, method_of(object, *schema), old,
                       object.dangling && object.dangling->status ? "True" : "False", owner);
  }
  const auto& level = std::get<apf::PriorityLevel>(object.value);
  const auto& queuing = level.queuing;
  return fmt::format("{},{},{},{},{}", name,
                     level.exempt ? fmt::format(R"("Exempt",{})", none)
                                  : fmt::format(R"("Limited",{})", level.shares),
                     queuing ? fmt::format("{},{},{}", queuing->queues, queuing->hand_size,
                                           queuing->queue_length_limit)
                             : fmt::format("{0},{0},{0}", none),
                     old, owner);
}

std::string event(std::string_view type, std::string_view object) {
  return fmt::format("{{\"type\":\"{}\",\"object\":{}}}\n", type, object);
}

}  // namespace

View::View(const Request& request)
    : key_{request.key},
      labels_{
          parsed(policy::parse_label_selector(request.option("labelSelector")), "labelSelector")},
      fields_{
          parsed(policy::parse_field_selector(request.option("fieldSelector")), "fieldSelector")},
      as_table_{request.accept.find("as=Table") != std::string::npos},
      include_object_{request.option("includeObject")},
      watch_{key_.name.empty() && policy::query_flag(request.query, "watch").value_or(false)},
      seen_{number_option<Revision>(request, "resourceVersion")},
      exact_{request.option("resourceVersionMatch") == "Exact"} {
  for (const policy::Requirement& term : fields_) {
    if (term.key == "metadata.name" || term.key == "metadata.namespace") continue;
    throw bad_request(config::quote(term.key) + " cannot be selected by: use metadata.name");
  }
  if (const auto seconds = number_option<std::uint32_t>(request, "timeoutSeconds"); seconds != 0) {
    timeout_ = std::chrono::seconds{seconds};
  }
  const auto initial = policy::query_flag(request.query, "sendInitialEvents");
  wants_initial_events_ = initial.value_or(seen_ == 0);
  wants_bookmark_ = initial.value_or(false);
}

bool View::selects(const ObjectPtr& object) const {
  const auto by_label = [&](const policy::Requirement& term) {
    const auto found = object->labels.find(term.key);
    return term.matches(found == object->labels.end() ? nullptr : &found->second);
  };
  const auto by_field = [&](const policy::Requirement& term) {
    const std::string value = term.key == "metadata.name" ? object->key.name : "";
    return term.matches(&value);
  };
  return object && object->key.kind == key_.kind && std::ranges::all_of(labels_, by_label) &&
         std::ranges::all_of(fields_, by_field);
}

std::vector<const Object*> View::selected(const Table& table) const {
  std::vector<const Object*> objects;
  for (const auto& [key, object] : table.objects()) {
    if (selects(object)) objects.push_back(object.get());
  }
  return objects;
}

std::string View::show(const Object& object, Time now) const {
  return as_table_ ? as_table({&object}, object.revision, now) : to_json(object);
}

std::string View::as_table(std::vector<const Object*> objects, Revision revision, Time now) const {
  std::ranges::stable_sort(objects, {}, [](const Object* object) {
    return object->schema() != nullptr ? object->schema()->precedence : 0;
  });
  Texts rows;
  for (const Object* object : objects) {
    std::string included = "null";
    if (include_object_ == "Object") {
      included = to_json(*object);
    } else if (include_object_ != "None") {
      included = fmt::format(
          R"({{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":{}}})",
          metadata_json(*object));
    }
    rows.push_back(
        fmt::format(R"({{"cells":[{}],"object":{}}})", cells_of(*object, now), included));
  }
  return fmt::format(
      R"({{"kind":"Table","apiVersion":"meta.k8s.io/v1",)"
      R"("metadata":{{"resourceVersion":"{}"}},"columnDefinitions":[{}],"rows":[{}]}})",
      revision, columns_of(key_.kind), fmt::join(rows, ","));
}

Reply View::get(const Table& table, Time now) const {
  if (!key_.name.empty()) {
    const ObjectPtr object = table.find(key_);
    if (!object) throw not_found(key_);
    return {.body = show(*object, now)};
  }
  if (exact_ && seen_ != table.revision()) throw unknown_revision();
  if (as_table_) return {.body = as_table(selected(table), table.revision(), now)};
  Texts items;
  for (const Object* object : selected(table)) items.push_back(to_json(*object));
  return {
      .body = fmt::format(
          R"({{"kind":"{}List","apiVersion":"{}","metadata":{{"resourceVersion":"{}"}},"items":[{}]}})",
          key_.kind.name, group_version, table.revision(), fmt::join(items, ","))};
}

std::string View::initial_events(const Table& table, Time now) const {
  std::string lines;
  for (const Object* object : selected(table)) lines += event("ADDED", show(*object, now));
  if (!wants_bookmark_) return lines;
  return lines +
         event("BOOKMARK",
               fmt::format(R"({{"kind":"{}","apiVersion":"{}","metadata":{{"resourceVersion":"{}",)"
                           R"("annotations":{{"k8s.io/initial-events-end":"true"}}}}}})",
                           key_.kind.name, group_version, table.revision()));
}

// To a watch, an object that comes to match its selector is added, and one that ceases to, deleted.
std::string View::event_of(const Table::Change& change, Time now) const {
  const bool was = selects(change.before);
  if (selects(change.after)) return event(was ? "MODIFIED" : "ADDED", show(*change.after, now));
  if (!was) return {};
  Object last = *change.before;
  last.revision = change.revision;
  return event("DELETED", show(last, now));
}

std::string View::events(const Table& table, Time now) {
  const Revision from = std::exchange(seen_, table.revision());
  if (std::exchange(wants_initial_events_, false)) return initial_events(table, now);
  if (from == 0) return {};
  const auto& changes = table.changes();
  if (from > seen_ || seen_ - from > changes.size()) {
    expired_ = true;
    return event("ERROR", unknown_revision().reply().body);
  }
  std::string lines;
  for (std::size_t i = changes.size() - (seen_ - from); i < changes.size(); ++i) {
    lines += event_of(changes[i], now);
  }
  return lines;
}

}  // namespace fairgate::api
