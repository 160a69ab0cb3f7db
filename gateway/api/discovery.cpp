#include "gateway/api/discovery.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "gateway/policy/text.hpp"

namespace fairgate::api {
namespace {

// A line for each field: its name, indented by its depth, its type and what it means. `!` marks a
// required field and `[]` a list.
constexpr std::string_view envelope_fields =
    R"(apiVersion string Always flowcontrol.apiserver.k8s.io/v1.
kind string The kind of this object.
metadata object The name, labels and annotations, and what the server records.
 name string A DNS subdomain, unique within the kind.
 generateName string If there is no name, the start of one that the server completes.
 labels map Values to select the object by.
 annotations map Notes. Those under fairgate/ extend the spec.
 uid string Set by the server, and sent in the X-Kubernetes-PF-* headers.
 resourceVersion string Set by the server. A write that states a stale one is refused.
 generation integer Set by the server. It rises when the spec changes.
 creationTimestamp string Set by the server.
 finalizers []string Not kept.
 ownerReferences []object Not kept.
 managedFields []object Not kept.
status object Set by the server.
 conditions []object Dangling: a FlowSchema's level is missing. ReadOnly: the object has an owner.
  type string Dangling or ReadOnly.
  status string True or False.
  lastTransitionTime string When the status last changed.
  reason string The cause, in one word.
  message string The cause, in a sentence.
)";

constexpr std::string_view schema_fields = R"(spec object Which requests match, and where they go.
 priorityLevelConfiguration! object The level of the requests that match.
  name! string While no level has this name, the schema is skipped.
 matchingPrecedence integer From 1 to 10000; by default 1000. The lowest that matches wins.
 distinguisherMethod object How requests are split into flows. Without it they are one flow.
  type! string ByUser or ByNamespace.
 rules []object The schema matches if any rule does.
  subjects! []object The rule needs one of these to match the caller.
   kind! string User, Group or ServiceAccount; it says which other field is set.
   user object A caller by name.
    name! string The user's name, or * for all.
   group object A caller by group.
    name! string The group's name, or * for all.
   serviceAccount object A caller that is a service account.
    namespace! string The account's namespace.
    name! string The account's name, or * for all in the namespace.
  resourceRules []object A request for a Kubernetes resource must match one of these.
   verbs! []string Such as get, list or watch; or * alone.
   apiGroups! []string The core group is the empty string; or * alone.
   resources! []string Such as pods or pods/status; or * alone.
   namespaces []string Names, or * alone. A request with no namespace needs clusterScope.
   clusterScope boolean Whether requests with no namespace match.
  nonResourceRules []object Any other request, inference included, must match one of these.
   verbs! []string Such as get; or * alone, which is the only way to match a POST.
   nonResourceURLs! []string Paths, each of which covers those below it; or * alone.
)";

constexpr std::string_view level_fields = R"(spec object The level's seats and queues.
 type! string Limited, or Exempt for the level named exempt.
 limited object The settings of a Limited level.
  nominalConcurrencyShares integer Seats are divided in proportion to this. By default 30.
  lendablePercent integer How much of its seats others may borrow while idle. By default 0.
  borrowingLimitPercent integer How much it may borrow, against its own seats. By default no limit.
  limitResponse! object What happens to a request that finds no seat.
   type! string Queue or Reject.
   queuing object Needed when type is Queue.
    queues integer How many queues the level has. By default 64.
    handSize integer How many of them one flow may use. By default 8.
    queueLengthLimit integer How many requests may wait in each. By default 50.
 exempt object The settings of the Exempt level, whose requests never wait.
  nominalConcurrencyShares integer Shares that are kept from the other levels. By default 0.
  lendablePercent integer How much of those seats others may borrow. By default 0.
)";

std::string type_schema(std::string_view type, std::string_view members) {
  if (type.starts_with("[]")) {
    return fmt::format(R"("type":"array","items":{{{}}})", type_schema(type.substr(2), members));
  }
  if (type == "map") return R"("type":"object","additionalProperties":{"type":"string"})";
  return fmt::format(R"("type":"{}"{})", type, members);
}

// Takes the lines of that depth, and those below them, off the front of `lines`.
std::string members_schema(std::string_view& lines, std::size_t depth) {
  std::vector<std::string> properties;
  std::vector<std::string> required;
  while (lines.find_first_not_of(' ') == depth) {
    std::string_view line = take_until(lines, '\n').substr(depth);
    std::string_view marked = take_until(line, ' ');
    const bool is_required = marked.ends_with('!');
    const std::string name = json_string(take_until(marked, '!'));
    const std::string_view type = take_until(line, ' ');
    if (is_required) required.push_back(name);
    properties.push_back(fmt::format(R"({}:{{"description":{},{}}})", name, json_string(line),
                                     type_schema(type, members_schema(lines, depth + 1))));
  }
  if (properties.empty()) return {};
  return fmt::format(R"(,"properties":{{{}}})", fmt::join(properties, ",")) +
         (required.empty() ? "" : fmt::format(R"(,"required":[{}])", fmt::join(required, ",")));
}

std::string identity_of(const Kind& kind) {
  return fmt::format(R"({{"group":"{}","version":"v1","kind":"{}"}})", group, kind.name);
}

std::string schema_of(const Kind& kind) {
  const bool schema = kind == schema_kind;
  const std::string fields =
      std::string{envelope_fields}.append(schema ? schema_fields : level_fields);
  std::string_view lines = fields;
  return fmt::format(
      R"("io.k8s.api.flowcontrol.v1.{}":{{"description":"{}",{},"x-kubernetes-group-version-kind":[{}]}})",
      kind.name,
      schema ? "Sends matching requests to a priority level, and splits them into flows."
             : "A share of a backend's seats, with the queues in which requests wait for them.",
      type_schema("object", members_schema(lines, 0)), identity_of(kind));
}

// kubectl reads from `patch` that the server validates fields and takes strategic merge patches.
std::string paths_of(const Kind& kind) {
  const std::string read = fmt::format(
      R"("x-kubernetes-group-version-kind":{},"responses":{{"default":{{"description":"The result, or a Status."}}}})",
      identity_of(kind));
  const std::string write =
      read + R"(,"parameters":[{"name":"dryRun","in":"query","schema":{"type":"string"}},)"
             R"({"name":"fieldValidation","in":"query","schema":{"type":"string"}}])";
  constexpr std::string_view patches =
      R"("requestBody":{"content":{"application/json-patch+json":{},)"
      R"("application/merge-patch+json":{},"application/strategic-merge-patch+json":{}}})";
  return fmt::format(
      R"("/apis/{0}/{1}":{{"get":{{{2}}},"post":{{{3}}}}},"/apis/{0}/{1}/{{name}}":{{)"
      R"("parameters":[{{"name":"name","in":"path","required":true,"schema":{{"type":"string"}}}}],)"
      R"("get":{{{2}}},"delete":{{{2}}},"put":{{{3}}},"patch":{{{3},{4}}}}})",
      group_version, kind.resource, read, write, patches);
}

std::string resource_of(const Kind& kind) {
  return fmt::format(R"({{"name":"{}","singularName":"{}","namespaced":false,"kind":"{}",)"
                     R"("verbs":["create","delete","get","list","patch","update","watch"]}})",
                     kind.resource, kind.singular, kind.name);
}

std::string for_both(std::string (*render)(const Kind&)) {
  return render(schema_kind) + "," + render(level_kind);
}

std::map<std::string, Reply, std::less<>> documents() {
  const std::string root = fmt::format("/apis/{}", group_version);
  const std::string versions =
      fmt::format(R"("name":"{0}","versions":[{1}],"preferredVersion":{1})", group,
                  fmt::format(R"({{"groupVersion":"{}","version":"v1"}})", group_version));
  std::map<std::string, Reply, std::less<>> all;
  all["/version"].body = R"({"major":"1","minor":"34","gitVersion":"v1.34.0+fairgate"})";
  all["/api"].body = R"({"kind":"APIVersions","versions":["v1"]})";
  // kubectl reads a file of kind List only if v1 has some resource. It shows none without verbs.
  all["/api/v1"].body = R"({"kind":"APIResourceList","groupVersion":"v1","resources":[)"
                        R"({"name":"lists","kind":"List","namespaced":false,"verbs":[]}]})";
  all["/apis"].body =
      fmt::format(R"({{"kind":"APIGroupList","apiVersion":"v1","groups":[{{{}}}]}})", versions);
  all[fmt::format("/apis/{}", group)].body =
      fmt::format(R"({{"kind":"APIGroup","apiVersion":"v1",{}}})", versions);
  all[root].body = fmt::format(
      R"({{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"{}","resources":[{}]}})",
      group_version, for_both(resource_of));
  all["/openapi/v3"].body = fmt::format(
      R"({{"paths":{{"apis/{}":{{"serverRelativeURL":"/openapi/v3{}"}}}}}})", group_version, root);
  all["/openapi/v3" + root].body =
      fmt::format(R"({{"openapi":"3.0.0","info":{{"title":"fairgate","version":"v1"}},)"
                  R"("paths":{{{}}},"components":{{"schemas":{{{}}}}}}})",
                  for_both(paths_of), for_both(schema_of));
  // kubectl fetches this to validate a List. It is protobuf for {"swagger":"2.0"}: with no schemas,
  // which leaves the items' validation to us.
  all["/openapi/v2"] = {
      .body = "\n\0032.0",
      .content_type = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"};
  return all;
}

}  // namespace

bool is_api_path(std::string_view path) {
  return std::ranges::any_of(std::array{"/api", "/apis", "/openapi", "/version"},
                             [path](const char* prefix) { return has_path_prefix(path, prefix); });
}

const Reply* find_document(std::string_view path) {
  static const auto all = documents();
  if (path.ends_with('/')) path.remove_suffix(1);
  const auto found = all.find(path);
  return found == all.end() ? nullptr : &found->second;
}

}  // namespace fairgate::api
