#include "config/flow_control.hpp"

#include <nlohmann/json.hpp>

#include <fstream>
#include <random>
#include <sstream>

#include "config/built_in.hpp"
#include "test/config/loading.hpp"

namespace fairgate::config::testing {
namespace {

using nlohmann::json;
using namespace std::chrono_literals;

const Options kubernetes{.protocol = Protocol::kubernetes, .offline = true};
const std::string any_url =
    R"(rules: [{subjects: [{kind: User, user: {name: ann}}],
                nonResourceRules: [{verbs: ["*"], nonResourceURLs: ["*"]}]}])";

std::string schema(const std::string& metadata, const std::string& level,
                   const std::string& rest = any_url) {
  return flow_control("FlowSchema", metadata,
                      "priorityLevelConfiguration: {name: " + level + "}, " + rest);
}

std::string level(const std::string& metadata, const std::string& limited = "",
                  const std::string& version = "v1") {
  return flow_control("PriorityLevelConfiguration", metadata,
                      "type: Limited, limited: {limitResponse: {type: Reject}, " + limited + "}",
                      version);
}

std::string recorded(const std::string& name) {
  std::ostringstream text;
  text << std::ifstream{data_folder + name}.rdbuf();
  return text.str();
}

// The one value of a document, as JSON.
json read_value(const std::string& text) {
  Diagnostics diagnostics;
  const auto documents = parse_documents("a.yaml", text, diagnostics);
  INFO(render(diagnostics));
  REQUIRE(diagnostics.empty());
  REQUIRE(documents.size() == 1);
  return *documents[0].value;
}

TEST_CASE("verdicts, fields and defaults are those of the recorded apiserver") {
  std::istringstream rows{recorded("validation.jsonl")};
  int count = 0;
  for (std::string line; std::getline(rows, line); ++count) {
    const json row = json::parse(line);
    const std::string object = row["object"].dump();
    const Loaded loaded = load_text(object);
    CAPTURE(object, render(loaded.diagnostics));
    if (row["object"]["spec"].contains("unknownField")) {
      CHECK(fields(loaded) == Fields{"spec.unknownField"});
      Diagnostics diagnostics;
      CHECK(decode_apf_object(object, "cluster", UnknownFields::ignore, diagnostics));
      continue;
    }
    REQUIRE(loaded.config.has_value() == row["accepted"].get<bool>());
    if (loaded.config) {
      CHECK(json::parse(loaded.objects)["items"][0] == row["defaulted"]);
    } else if (row["status"] == 422) {
      CHECK(fields(loaded) == row["fields"].get<Fields>());
    }
  }
  CHECK(count == 84);
}

TEST_CASE("the built-in objects are the apiserver's, but for their UIDs") {
  const Loaded loaded = load({.paths = {data_folder + "defaults.yaml"}, .offline = true});
  CHECK(fields(loaded, Severity::warning).empty());
  Backend dumped = valid(loaded).backends.at(0);
  CHECK(valid(loaded).given.schemas.size() == dumped.schemas.size());
  CHECK(valid(loaded).given.levels.size() == dumped.levels.size());
  CHECK(find_named(dumped.schemas, "exempt")->uid == "0ddb48e0-2317-4775-9e67-7520d804509b");
  for (auto& s : dumped.schemas) s.uid = derived_uid("FlowSchema", s.name);
  for (auto& l : dumped.levels) l.uid = derived_uid("PriorityLevelConfiguration", l.name);
  CHECK(dumped == valid(load(kubernetes)).backends.at(0));
}

TEST_CASE("a derived UID is the version 5 UUID of the kind and name") {
  CHECK(derived_uid("FlowSchema", "exempt") == "dc25c43c-6f1a-5a5c-990e-4d270b58df60");
}

TEST_CASE("shares default as each API version has it") {
  const std::string marked =
      "name: a, annotations: {flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares: ''}";
  struct Row {
    std::string version, metadata, limited;
    int shares;
  };
  for (const Row& row : std::vector<Row>{{"v1", "name: a", "nominalConcurrencyShares: 0", 0},
                                         {"v1", "name: a", "nominalConcurrencyShares: null", 30},
                                         {"v1beta3", "name: a", "nominalConcurrencyShares: 0", 30},
                                         {"v1beta3", marked, "nominalConcurrencyShares: 0", 0},
                                         {"v1beta2", marked, "assuredConcurrencyShares: 0", 30},
                                         {"v1beta1", "name: a", "assuredConcurrencyShares: 7", 7},
                                         {"v1alpha1", "name: a", "", 30}}) {
    const std::string text = level(row.metadata, row.limited, row.version);
    CAPTURE(text);
    CHECK(valid(load_text(text)).given.levels.at(0).shares == row.shares);
  }
  CHECK(says(load_text(level("name: a", "assuredConcurrencyShares: 7")),
             R"(did you mean "nominalConcurrencyShares"?)"));
}

TEST_CASE("faults beyond the recordings are reported at the apiserver's fields") {
  const auto queuing = [](const std::string& settings) {
    return flow_control(
        "PriorityLevelConfiguration", "name: a",
        "type: Limited, limited: {limitResponse: {type: Queue, queuing: {" + settings + "}}}");
  };
  const std::string in_queuing = "spec.limited.limitResponse.queuing.";
  for (const auto& [text, expected] : std::vector<std::pair<std::string, Fields>>{
           {queuing("queues: -1"), {in_queuing + "queues", in_queuing + "handSize"}},
           {queuing("queues: 4, handSize: -1"), {in_queuing + "handSize"}},
           {queuing("queues: 2147483648, handSize: 1"), {in_queuing + "queues"}},
           {queuing("queues: '64'"), {in_queuing + "queues"}},
           {queuing("queues: 64.5"), {in_queuing + "queues"}},
           {queuing("queues: 64.0"), {}},
           {level("name: a, labels: {a b: c}"), {"metadata.labels"}},
           {level("name: a, labels: {a: -c}"), {"metadata.labels"}},
           {level("name: a, annotations: {a/b/c: d}"), {"metadata.annotations"}},
           {level("name: a, annotations: {Example.com/B: d}, namespace: n1"), {}},
           {level(R"(name: a, uid: "x\r\ny")"), {"metadata.uid"}},
           {level("name: " + std::string(253, 'a')), {}},
           {level("name: " + std::string(254, 'a')), {"metadata.name"}},
           {level("generateName: a-"), {}},
           {level("name: no"), {"metadata.name"}},
           {level("name: a", "", "v2"), {"apiVersion"}},
           {level("name: a") + level("name: a"), {"metadata.name"}},
           {level("name: catch-all", "nominalConcurrencyShares: 5"), {}},
           {level("name: catch-all", "nominalConcurrencyShares: 5, lendablePercent: 101"),
            {"spec", "spec.limited.lendablePercent"}},
           {schema("name: a", "b", "rules: [null]"), {"spec.rules[0]", "spec.rules[0].subjects"}},
           {schema("name: a", "b", "rules: [7]"), {"spec.rules[0]"}},
           {schema("name: a", "b", "rules: {}"), {"spec.rules"}}}) {
    CAPTURE(text);
    CHECK(fields(load_text(text)) == expected);
  }
}

TEST_CASE("annotations narrow a schema and tune a level") {
  const Config config = valid(load_text(
      schema("name: a, annotations: {fairgate/models: 'llama-*, phi', fairgate/backends: default,"
             "fairgate/headers: X-Tier=a=b, fairgate/distinguisher: 'header:X-Team'}",
             "b") +
      level("name: b, annotations: {fairgate/preemptible: 'true', fairgate/max-queue-wait: 2m}")));
  const apf::FlowSchema& narrowed = config.given.schemas.at(0);
  CHECK(narrowed.models == std::vector<std::string>{"llama-*", "phi"});
  CHECK(narrowed.headers == std::vector<apf::HeaderMatch>{{"x-tier", "a=b"}});
  CHECK(narrowed.distinguisher == apf::Dimension{apf::Dimension::Kind::header, "x-team"});
  CHECK(config.given.levels.at(0).preemptible);
  CHECK(config.given.levels.at(0).max_queue_wait == Duration{2min});

  CHECK(says(load_text(schema("name: a, annotations: {fairgate/model: x}", "b")),
             R"(did you mean "fairgate/models"?)"));
  CHECK(says(load_text(level("name: catch-all, annotations: {fairgate/preemptible: 'true'}",
                             "nominalConcurrencyShares: 5")),
             "mandatory"));
}

TEST_CASE("files lie over a cluster's objects, and those over the built-in ones") {
  const Backend backend{.name = "api", .protocol = Protocol::kubernetes};
  const ApfObjects files{.levels = {{.name = "system", .shares = 1}}};
  const ApfObjects cluster{
      .levels = {{.name = "system", .shares = 2}, {.name = "node-high", .shares = 3}}};
  const ApfObjects effective = effective_objects(backend, files, cluster);
  CHECK(find_named(effective.levels, "system")->shares == 1);
  CHECK(find_named(effective.levels, "node-high")->shares == 3);
  CHECK(find_named(effective.levels, "workload-low")->shares == 100);
}

TEST_CASE("a backend has neither the schemas of others nor the levels that only those use") {
  const Config config =
      valid(load_text(own("Backend", "servers: ['http://a'], match: {hosts: [a]}", "a") +
                      own("Backend", "servers: ['http://b']", "b") + level("name: own") +
                      schema("name: default, annotations: {fairgate/backends: a}", "own")));
  CHECK(find_named(config.backends[0].schemas, "default")->level == "own");
  CHECK(find_named(config.backends[1].schemas, "default")->level == "default");
  CHECK(find_named(config.backends[1].levels, "own") == nullptr);
  CHECK(find_named(config.backends[1].levels, "default")->queuing == apf::Queuing{1024, 2, 500});
}

TEST_CASE("a schema that can have no effect is warned of") {
  const std::string creates = R"(rules: [{subjects: [{kind: User, user: {name: ann}}],
      nonResourceRules: [{verbs: [create], nonResourceURLs: ["*"]}]}])";
  CHECK(load_text(schema("name: a", "default")).diagnostics.empty());
  CHECK(says(load_text(schema("name: a", "defualt")), "is dangling"));
  CHECK(says(load_text(schema("name: a", "default", "rules: []")), "can never match"));
  CHECK(says(load_text(schema("name: a", "default", creates)), "is a POST"));
  CHECK(says(load_text(schema("name: a", "default") + schema("name: b", "default")),
             R"(can never match: "a" takes)"));
  CHECK(says(load_text(schema("name: a, annotations: {fairgate/backends: x}", "default")),
             R"(no Backend "x")"));
  CHECK(fields(load_text(schema("name: default", "missing"))) ==
        Fields{"spec.priorityLevelConfiguration.name"});
}

TEST_CASE("what an apiserver would do to an object is warned of, and not done") {
  const std::string updated = ", annotations: {apf.kubernetes.io/autoupdate-spec: 'true'}";
  const Loaded changed = load_text(level("name: system" + updated), kubernetes);
  CHECK(says(changed, "would restore"));
  CHECK_FALSE(find_named(valid(changed).backends[0].levels, "system")->queuing);
  CHECK(says(load_text(level("name: system"), kubernetes), "would restore"));
  CHECK(load_text(level("name: system, generation: 2"), kubernetes).diagnostics.empty());
  CHECK(says(load_text(level("name: mine" + updated), kubernetes), "would delete"));
}

TEST_CASE("a list as the apiserver returns it needs no kind in its items") {
  const Config config = valid(load_text(R"({"kind": "FlowSchemaList",
      "apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"resourceVersion": "9"},
      "items": [{"metadata": {"name": "a", "managedFields": [{"x": 1}]}, "status": {"y": 2},
                 "spec": {"priorityLevelConfiguration": {"name": "b"}}}]})"));
  CHECK(config.given.schemas.at(0).level == "b");
}

TEST_CASE("scalars, anchors and merge keys read as in kubectl") {
  CHECK(read_value("[yes, Off, y, 'no', ~, 010, 0x1F, 0o17, 0b11, 1_000, +1, -0x2, 1e3, 08, .5]") ==
        json::parse(R"([true, false, true, "no", null, 8, 31, 15, 3, 1000, 1, -2, 1000, 8, 0.5])"));
  CHECK(read_value("[1:30, 2027-01-02, 1.2.3, -x, 0x, !!str 1, !!int '2', yEs, -inf]") ==
        json::parse(R"(["1:30", "2027-01-02", "1.2.3", "-x", "0x", "1", 2, "yEs", "-inf"])"));
  CHECK(read_value(R"(["\_\N", "à\_…\N😅"])") == json{"\u00A0\u0085", "à\u00A0…\u0085😅"});
  const json merged = read_value(
      "a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {<<: [*a, *b], p: 3}\nd: {p: 4, <<: *a}\n");
  CHECK(merged["c"] == json::parse(R"({"p": 3, "q": 1, "r": 2})"));
  CHECK(merged["d"] == merged["a"]);
  CHECK(read_value(R"({"a": "\ud83d\ude00\/"})")["a"] == "\xF0\x9F\x98\x80/");
}

TEST_CASE("YAML that is written reads back the same") {
  const json value = json::parse(R"({"yes": ["no", "", "1e3", "010", "*", "a: b", "a\nb", " x",
      "null", "<<", "#", 1, 0.5, true, null, [], {}], "<<": {"é": "~"}})");
  CHECK(read_value(json_to_yaml(value.dump())) == value);
  CHECK(json_to_yaml(R"(["a\rb"])").find('\r') == std::string::npos);
}

TEST_CASE("a dump loads the same however Windows saved it") {
  const std::string plain = recorded("defaults.yaml");
  std::string crlf;
  for (const char c : plain) crlf += c == '\n' ? "\r\n" : std::string{c};
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char c : crlf) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  const std::string marked = "\xEF\xBB\xBF" + crlf;
  const Config expected = valid(load_text(plain));
  for (const std::string& text : {marked, "# Joined with cat:\n" + marked, little, big}) {
    CHECK(valid(load_text(text)) == expected);
  }
  CHECK(says(load_text(little.substr(0, 101)), "cut short"));
  CHECK(says(load_text(little.substr(2)), "byte order mark"));
}

TEST_CASE("a damaged file gives a configuration or a reason, never both or neither") {
  const std::string whole = recorded("custom.yaml").substr(0, 1500) +
                            own("RateLimit", "per: [user], requests: {limit: 1, period: 1s}") +
                            own("Backend", "servers: ['http://a'], match: {hosts: [a]}") +
                            own("Gateway", "listeners: [{address: ':1'}], bounds: {}");
  const std::string marks = "[]{},:-&*!|>'\"#?<\n \t0~";
  std::mt19937 random{1};
  for (int round = 0; round < 300; ++round) {
    std::string text = whole;
    for (int i = 0; i < 3; ++i) text[random() % text.size()] = marks[random() % marks.size()];
    text.resize(round % 4 == 0 ? random() % text.size() : text.size());
    CAPTURE(text);
    const Loaded loaded = load_text(text);
    REQUIRE(loaded.config.has_value() != has_errors(loaded.diagnostics));
  }
}

}  // namespace
}  // namespace fairgate::config::testing
