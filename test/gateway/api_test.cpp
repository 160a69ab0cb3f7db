#include <fmt/format.h>

#include <random>

#include "config/built_in.hpp"
#include "gateway/api/reads.hpp"
#include "gateway/api/writes.hpp"
#include "test/support/catch.hpp"

namespace fairgate::api {
namespace {

using config::Protocol;

constexpr const char* merge = "application/merge-patch+json";
constexpr const char* strategic = "application/strategic-merge-patch+json";
constexpr const char* json_patch = "application/json-patch+json";

const Key batch{schema_kind, "batch"};
const Key low{level_kind, "workload-low"};

bool has(std::string_view text, std::string_view part) {
  UNSCOPED_INFO(text);
  return text.find(part) != std::string_view::npos;
}

std::string schema_json(std::string_view name, std::string_view level = "workload-low",
                        std::string_view metadata = "") {
  return fmt::format(
      R"({{"apiVersion":"{}","kind":"FlowSchema","metadata":{{"name":"{}"{}}},"spec":{{"priorityLevelConfiguration":{{"name":"{}"}}}}}})",
      group_version, name, metadata, level);
}

struct Rig {
  explicit Rig(std::set<Protocol> served = {Protocol::kubernetes}) : protocols{std::move(served)} {
    observe({});
  }

  void observe(const std::vector<Object>& owned) { table.observe(protocols, owned, moment); }
  Reply create(std::string body, std::string query = "") {
    return write(table, {"POST", {schema_kind, ""}, std::move(query), "", "", std::move(body)},
                 moment);
  }
  Reply patch(const Key& key, std::string body, const char* type = merge) {
    return write(table, {"PATCH", key, "", type, "", std::move(body)}, moment);
  }
  Reply erase(const Key& key, std::string body = "") {
    return write(table, {"DELETE", key, "", "", "", std::move(body)}, moment);
  }
  Reply annotate(const Key& key, std::string_view json_value) {
    return patch(key, fmt::format(R"({{"metadata":{{"annotations":{{"{}":{}}}}}}})",
                                  config::auto_update_annotation, json_value));
  }
  [[nodiscard]] Object get(const Key& key) const {
    REQUIRE(table.find(key));
    return *table.find(key);
  }
  [[nodiscard]] config::ApfObjects effective(Protocol protocol) const {
    const config::ApfObjects base = table.in_force(protocol);
    return config::effective_objects({.name = "main", .protocol = protocol}, {}, {}, &base);
  }

  std::set<Protocol> protocols;
  int uids = 0;
  Moment moment{Time{std::chrono::days{20000}}, [this] { return fmt::format("uid-{}", ++uids); }};
  Table table{100};
};

View watch(const std::string& query) {
  return View{{.key = {schema_kind, ""}, .query = "watch=1&" + query}};
}

TEST_CASE("an untouched API changes no backend, and its objects read back the same") {
  const Rig rig{{Protocol::kubernetes, Protocol::inference}};
  for (const Protocol protocol : rig.protocols) {
    CHECK(rig.effective(protocol) ==
          config::effective_objects({.name = "main", .protocol = protocol}, {}));
  }
  for (const auto& [key, object] : rig.table.objects()) {
    config::Diagnostics found;
    const Object again = decode(to_json(*object), found).value_or(Object{});
    CHECK(to_json(again) == to_json(*object));
    CHECK(again.value == object->value);
  }
}

TEST_CASE("generation follows the spec, and the revision any change") {
  Rig rig;
  REQUIRE(rig.create(schema_json("batch")).status == 201);
  const Revision first = rig.get(batch).revision;
  CHECK(rig.patch(batch, R"({"spec":{"matchingPrecedence":1000},"metadata":{"generation":9}})")
            .status == 200);
  CHECK(rig.get(batch).revision == first);
  rig.patch(batch, R"({"metadata":{"labels":{"team":"a"}}})");
  CHECK(rig.get(batch).revision > first);
  CHECK(rig.get(batch).generation == 1);
  rig.patch(batch, R"({"spec":{"matchingPrecedence":5}})");
  CHECK(rig.get(batch).generation == 2);
  CHECK(
      rig.patch(batch, fmt::format(R"({{"metadata":{{"resourceVersion":"{}"}}}})", first)).status ==
      409);
  CHECK(rig.erase(batch, R"({"preconditions":{"uid":"other"}})").status == 409);
}

TEST_CASE("a refused patch changes nothing") {
  struct Row {
    const char* type;
    std::string body;
    int status;
  };
  std::string doubling = "[";
  for (int i = 0; i < 25; ++i)
    doubling += fmt::format(R"({{"op":"copy","from":"/metadata","path":"/metadata/{}"}},)", i);
  doubling.back() = ']';
  const std::vector<Row> rows{
      {merge, "{", 400},
      {merge, "3", 400},
      {merge, std::string(1000, '['), 400},
      {merge, R"({"metadata":{"name":"other"}})", 400},
      {merge, R"({"metadata":3})", 400},
      {merge, R"({"kind":"Pod"})", 400},
      {merge, R"({"metadata":{"labels":{"a":3}}})", 422},
      {merge, R"({"spec":{"matchingPrecedence":1}})", 422},
      {strategic, R"({"spec":{"$patch":"other"}})", 400},
      {json_patch, "{}", 400},
      {json_patch, "[3]", 422},
      {json_patch, R"([{"op":"test","path":"/kind","value":"Pod"}])", 422},
      {json_patch, R"([{"op":"add","path":"/kind/below","value":1}])", 400},
      {json_patch, R"([{"op":"move","from":"/spec","path":"/spec/in"}])", 422},
      {json_patch, doubling, 413},
      {"application/apply-patch+yaml", "{}", 415}};
  Rig rig;
  rig.create(schema_json("batch"));
  const Revision before = rig.table.revision();
  for (const Row& row : rows) {
    CAPTURE(row.body);
    CHECK(rig.patch(batch, row.body, row.type).status == row.status);
    CHECK(rig.table.revision() == before);
  }
}

TEST_CASE("a strategic merge patch follows its directives") {
  Rig rig;
  rig.create(schema_json("batch", "exempt", R"(,"labels":{"a":"1","b":"2"})"));
  rig.patch(batch, R"({"metadata":{"labels":{"$retainKeys":["a","c"],"c":"3"}}})", strategic);
  CHECK(rig.get(batch).labels == Strings{{"a", "1"}, {"c", "3"}});
  rig.patch(batch, R"({"metadata":{"labels":{"$patch":"replace","d":"4"}}})", strategic);
  CHECK(rig.get(batch).labels == Strings{{"d", "4"}});
  rig.patch(batch, R"({"metadata":{"labels":{"$patch":"delete"}}})", strategic);
  CHECK(rig.get(batch).labels.empty());
}

TEST_CASE("an unknown field is refused, warned of or dropped, as the client asks") {
  Rig rig;
  const auto typo = [](const char* name) { return schema_json(name, "exempt", R"(,"lables":{})"); };
  CHECK(has(rig.create(typo("a"), "fieldValidation=Strict").body, "metadata.lables"));
  CHECK_FALSE(rig.table.find({schema_kind, "a"}));
  CHECK(rig.create(typo("b")).warnings.size() == 1);
  const Reply quiet = rig.create(typo("c"), "fieldValidation=Ignore");
  CHECK((quiet.status == 201 && quiet.warnings.empty() && !has(quiet.body, "lables")));
}

TEST_CASE("maintenance restores a suggested object unless it is marked, or was edited unmarked") {
  struct Row {
    const char* annotation;
    bool edited;
    const char* becomes;
  };
  for (const Row& row : {Row{R"("true")", true, "true"},
                         {R"("False")", true, "false"},
                         {"null", true, "false"},
                         {R"("maybe")", true, "false"},
                         {"null", false, "true"}}) {
    CAPTURE(row.annotation, row.edited);
    Rig rig;
    const Object original = rig.get(low);
    REQUIRE(rig.annotate(low, row.annotation).status == 200);
    if (row.edited) rig.patch(low, R"({"spec":{"limited":{"lendablePercent":1}}})");
    rig.table.maintain(rig.moment);
    CHECK(rig.get(low).annotations.at(config::auto_update_annotation) == row.becomes);
    CHECK((rig.get(low).value == original.value) == (row.becomes == std::string{"true"}));
    const Revision settled = rig.table.revision();
    rig.table.maintain(rig.moment);
    CHECK(rig.table.revision() == settled);
  }
}

TEST_CASE("of a mandatory object only the exempt level's numbers can be changed") {
  Rig rig;
  const Key exempt{level_kind, "exempt"};
  CHECK(rig.patch({schema_kind, "catch-all"}, R"({"spec":{"matchingPrecedence":9}})").status ==
        422);
  CHECK(rig.patch(exempt, R"({"spec":{"exempt":{"nominalConcurrencyShares":7}}})").status == 200);
  rig.annotate(exempt, R"("false")");
  rig.table.maintain(rig.moment);
  CHECK(rig.get(exempt).annotations.at(config::auto_update_annotation) == "true");
  CHECK(std::get<apf::PriorityLevel>(rig.get(exempt).value).shares == 7);
}

TEST_CASE("a deleted built-in object is out of force, and returns with a new UID after a restart") {
  Rig rig;
  const std::string uid = rig.get(low).uid;
  const Key user{schema_kind, "service-accounts"};
  rig.erase(low);
  CHECK(config::find_named(rig.effective(Protocol::kubernetes).levels, low.name) == nullptr);
  CHECK(has(to_json(rig.get(user)), R"("reason":"NotFound")"));
  rig.table = Table{5, rig.table.own()};
  rig.observe({});
  CHECK(rig.get(low).uid != uid);
  CHECK(rig.get(low).revision > 100);
  CHECK(has(to_json(rig.get(user)), R"("reason":"Found")"));
}

TEST_CASE("no write leaves a request without a class") {
  Rig rig{{Protocol::kubernetes, Protocol::inference}};
  const Key fallback{schema_kind, "default"};
  const auto fallback_level = [&](Protocol protocol, const char* name) {
    const config::ApfObjects objects = rig.effective(protocol);
    const apf::FlowSchema* schema = config::find_named(objects.schemas, name);
    return schema != nullptr && config::find_named(objects.levels, schema->level) != nullptr
               ? schema->level
               : "";
  };
  rig.patch(fallback, R"({"spec":{"priorityLevelConfiguration":{"name":"workload-low"}}})");
  CHECK(fallback_level(Protocol::inference, "default") == "default");
  for (const auto& [key, object] : rig.table.own()) CHECK(rig.erase(key).status == 200);
  CHECK(fallback_level(Protocol::inference, "default") == "default");
  CHECK(fallback_level(Protocol::kubernetes, "catch-all") == "catch-all");
  CHECK(fallback_level(Protocol::kubernetes, "default").empty());
}

TEST_CASE("an owned object hides the API's own, refuses writes and is not maintained") {
  Rig rig;
  rig.create(schema_json("batch"));
  const Object own = rig.get(batch);
  Object given = describe(apf::FlowSchema{.name = "batch", .uid = "given", .level = "exempt"});
  given.annotations[config::auto_update_annotation] = "true";
  given.owner = "file a.yaml";
  rig.observe({given});
  rig.table.maintain(rig.moment);
  for (const Reply& reply :
       {rig.erase(batch), rig.patch(batch, "{}"), rig.create(schema_json("batch"))}) {
    CHECK((reply.status >= 400 && has(reply.body, "owned by file a.yaml")));
  }
  CHECK(config::find_named(rig.table.in_force(Protocol::kubernetes).schemas, "batch") == nullptr);
  rig.observe({});
  CHECK(rig.get(batch).says_the_same(own));
}

TEST_CASE("objects are bounded in size and number") {
  Rig rig;
  const std::string level(max_object_bytes, 'a');
  rig.create(schema_json("batch"));
  CHECK(rig.patch(batch,
                  R"({"spec":{"rules":[{"subjects":[{"kind":"User","user":{"name":")" + level +
                      R"("}}],"nonResourceRules":[{"verbs":["*"],"nonResourceURLs":["*"]}]}]}})")
            .status == 413);
  Table::Objects kept = rig.table.own();
  while (kept.size() < max_objects)
    kept[{level_kind, std::to_string(kept.size())}] = rig.table.find(low);
  rig.table = Table{1, kept};
  CHECK(has(rig.create(schema_json("more")).body, "at most 2000 objects"));
  CHECK(rig.patch(batch, R"({"spec":{"matchingPrecedence":5}})").status == 200);
}

TEST_CASE("label selectors select as the apiserver's do") {
  Rig rig;
  rig.create(schema_json("batch", "exempt", R"(,"labels":{"team":"a","size":"5"})"));
  const auto selects = [&](const std::string& selector) {
    return !watch("fieldSelector=metadata.name=batch&labelSelector=" + selector)
                .events(rig.table, {})
                .empty();
  };
  for (const char* yes :
       {"", "team", "!x", "team=a", "x!=a", "team+in+(b,a)", "x+notin+(a)", "size>4,size<6"}) {
    CAPTURE(yes);
    CHECK(selects(yes));
  }
  for (const char* no :
       {"x", "!team", "team==b", "team!=a", "team+notin+(a)", "size>5", "team<9", "team,x"}) {
    CAPTURE(no);
    CHECK_FALSE(selects(no));
  }
  CHECK_THROWS_AS(selects("team+in"), Failure);
}

TEST_CASE("a watch cannot resume from a revision that the table does not have") {
  const Rig rig;
  for (const char* revision : {"99", "100000"}) {
    View view = watch(std::string{"resourceVersion="} + revision);
    CHECK(has(view.events(rig.table, {}), R"("code":410)"));
    CHECK(view.expired());
  }
  CHECK(has(watch("resourceVersion=100").events(rig.table, {}), "ADDED"));
}

TEST_CASE("a watch's events add up to the list, whatever happens") {
  std::mt19937 random{7};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  Rig rig{{Protocol::inference}};
  View view = watch("labelSelector=!off");
  std::map<std::string, std::string> mirror;
  const auto take = [](std::map<std::string, std::string>& objects, const std::string& lines) {
    for (const std::string_view line : config::split(lines, '\n')) {
      if (line.empty()) continue;
      const std::string_view name = line.substr(line.find(R"("name":)"));
      const std::string key{name.substr(0, name.find(','))};
      CHECK(objects.erase(key) == (line.starts_with(R"({"type":"ADDED")") ? 0U : 1U));
      if (!line.starts_with(R"({"type":"DELETED")")) objects[key] = line.substr(line.find(','));
    }
  };
  for (int step = 0; step < 150; ++step) {
    const Key key{schema_kind, std::array{"a", "b", "default"}.at(random() % 3)};
    Object given = describe(apf::FlowSchema{.name = key.name, .uid = "given", .level = "x"});
    given.owner = "file a.yaml";
    switch (random() % 8) {
      case 0:
        rig.create(schema_json(key.name, "default"));
        break;
      case 1:
        rig.erase(key);
        break;
      case 2:
        rig.erase({level_kind, "default"});
        break;
      case 3:
        rig.patch(key, R"({"metadata":{"labels":{"off":""}}})");
        break;
      case 4:
        rig.patch(key, R"({"metadata":{"labels":null}})");
        break;
      case 5:
        rig.observe({given});
        break;
      case 6:
        rig.observe({});
        break;
      default:
        rig.table.maintain(rig.moment);
    }
    take(mirror, view.events(rig.table, {}));
    std::map<std::string, std::string> listed;
    take(listed, watch("labelSelector=!off").events(rig.table, {}));
    REQUIRE(mirror == listed);
  }
}

}  // namespace
}  // namespace fairgate::api
