// The indexed classifier against a reference that reads every rule as it is written.
#include "apf/classifier.hpp"

#include <algorithm>
#include <random>
#include <set>

#include "test/support/catch.hpp"

namespace fairgate::apf {
namespace {

using Strings = std::vector<std::string>;

template <class List, class Predicate>
bool any(const List& list, Predicate predicate) {
  return std::any_of(list.begin(), list.end(), predicate);
}

bool lists(const Strings& list, std::string_view value) {
  return any(list, [&](const std::string& entry) { return entry == "*" || entry == value; });
}

bool matches(const Subject& subject, const Request& request) {
  if (subject.kind == Subject::Kind::service_account) {
    return matches_pattern("system:serviceaccount:" + subject.namespace_name + ":" + subject.name,
                           request.user);
  }
  if (subject.name == "*") return true;
  if (subject.kind == Subject::Kind::user) return subject.name == request.user;
  return any(request.groups, [&](const std::string& group) { return group == subject.name; });
}

bool matches(const ResourceRule& rule, const Request& request) {
  std::string resource{request.resource};
  if (!request.subresource.empty()) resource += "/" + std::string{request.subresource};
  return lists(rule.verbs, request.verb) && lists(rule.api_groups, request.api_group) &&
         lists(rule.resources, resource) &&
         (request.namespace_name.empty() ? rule.cluster_scope
                                         : lists(rule.namespaces, request.namespace_name));
}

bool matches(const NonResourceRule& rule, const Request& request) {
  return lists(rule.verbs, request.verb) && any(rule.urls, [&](std::string url) {
           if (url == "*" || url == request.path) return true;
           if (url.back() == '*') url.pop_back();
           return request.path.starts_with(url.back() == '/' ? url : url + "/");
         });
}

bool matches(const FlowSchema& schema, const Request& request) {
  const auto fits = [&](const auto& part) { return matches(part, request); };
  const auto model_fits = [&](const auto& model) { return matches_pattern(model, request.model); };
  const auto header_fits = [&](const HeaderMatch& header) { return header.matches(request); };
  return (schema.models.empty() || any(schema.models, model_fits)) &&
         (schema.headers.empty() || any(schema.headers, header_fits)) &&
         any(schema.rules, [&](const Rule& rule) {
           return any(rule.subjects, fits) &&
                  (request.is_resource ? any(rule.resource_rules, fits)
                                       : any(rule.non_resource_rules, fits));
         });
}

class Generator final : public Headers {
 public:
  explicit Generator(unsigned seed) : random_{seed} {}

  FlowSchema schema(std::size_t number) {
    FlowSchema schema{.name = "s" + std::to_string(number),
                      .level = one_in(10) ? "missing" : "main",
                      .precedence = below(20)};
    for (int i = one_in(20) ? 0 : 1 + below(2); i > 0; --i) schema.rules.push_back(rule());
    if (one_in(4)) schema.models = some({"llama", "llama-*", "llama-3*", "qwen", "l*"});
    if (one_in(4)) schema.headers = {{pick({"x-a", "x-b"}), pick({"1", "2", ""})}, {"x-a", "3"}};
    return schema;
  }

  // Valid until the next call.
  Request request() {
    groups_ = one_in(4) ? Strings{} : Strings{pick({"g1", "g2", "g3"}), pick({"g1", "g4", "ann"})};
    header_name_ = pick({"x-a", "x-b", "x-c"});
    header_value_ = pick({"1", "2", "3", ""});
    return {
        .user = pick({"ann", "bob", "cy", "g1", "system:serviceaccount:a:x",
                      "system:serviceaccount:a:y", "system:serviceaccount:ab:x"}),
        .groups = groups_,
        .path = pick({"/", "/a", "/a/", "/a/b", "/a/b/c", "/ab", "/b/*", "/c"}),
        .verb = pick({"get", "list", "create", "post", ""}),
        .is_resource = one_in(2),
        .api_group = pick({"", "apps", "batch"}),
        .resource = pick({"pods", "jobs", "nodes"}),
        .subresource = pick({"", "", "status"}),
        .namespace_name = pick({"", "a", "b", "c"}),
        .model = pick({"", "llama", "llama-2", "llama-3.1", "qwen"}),
        .headers = this,
    };
  }

  [[nodiscard]] std::optional<std::string_view> find(std::string_view name) const override {
    return name == header_name_ ? std::optional{header_value_} : std::nullopt;
  }

 private:
  using Choices = std::initializer_list<const char*>;
  int below(std::size_t bound) { return static_cast<int>(random_() % bound); }
  bool one_in(std::size_t odds) { return below(odds) == 0; }
  const char* pick(Choices choices) { return choices.begin()[below(choices.size())]; }
  Strings some(Choices choices) {
    return one_in(4) ? Strings{"*"} : Strings{pick(choices), pick(choices)};
  }

  Subject subject() {
    if (one_in(30)) return {one_in(2) ? Subject::Kind::user : Subject::Kind::group, "*"};
    if (one_in(3)) return {Subject::Kind::user, pick({"ann", "bob", "system:serviceaccount:a:x"})};
    if (one_in(2)) return {Subject::Kind::group, pick({"g1", "g2", "g3", "g4"})};
    return {Subject::Kind::service_account, pick({"x", "y", "*"}), pick({"a", "ab"})};
  }

  Rule rule() {
    Rule rule{.subjects = {subject()}};
    if (one_in(2)) rule.subjects.push_back(subject());
    for (int i = below(3); i > 0; --i) {
      rule.resource_rules.push_back({some({"get", "list", "create"}), some({"", "apps"}),
                                     some({"pods", "pods/status", "pods/*", "jobs"}),
                                     one_in(4) ? Strings{} : some({"a", "b"}), one_in(2)});
    }
    if (rule.resource_rules.empty() || one_in(3)) {
      rule.non_resource_rules.push_back(
          {some({"get", "list"}), some({"/", "/a", "/a/", "/a/*", "/a/b", "/b/*"})});
    }
    return rule;
  }

  std::mt19937 random_;
  Strings groups_;
  std::string_view header_name_;
  std::string_view header_value_;
};

FlowSchema everyone(std::string name, std::int32_t precedence, Strings urls = {"*"}) {
  return {
      .name = std::move(name),
      .level = "main",
      .precedence = precedence,
      .distinguisher = Dimension{},
      .rules = {{.subjects = {{.name = "*"}}, .non_resource_rules = {{{"*"}, std::move(urls)}}}}};
}

std::vector<PriorityLevel> one_level(std::int32_t queues = 64) {
  return {{.name = "main", .queuing = Queuing{queues, 1}}};
}

TEST_CASE("random schemas classify, miss and are shadowed as a plain reading says") {
  const unsigned seed = GENERATE(range(1U, 13U));
  CAPTURE(seed);
  Generator generate{seed};
  std::vector<FlowSchema> schemas;
  while (schemas.size() < std::size_t{seed} * seed)
    schemas.push_back(generate.schema(schemas.size()));
  const Classifier classifier{schemas, one_level()};
  std::set<std::size_t> shadowed;
  for (const Shadowed& entry : classifier.shadowed()) shadowed.insert(entry.schema);

  std::string flow;
  for (std::size_t i = 0; i < 500; ++i) {
    const Request request = generate.request();
    std::optional<Classification> want;
    for (std::size_t s = 0; s < schemas.size(); ++s) {
      const bool match = schemas[s].level == "main" && matches(schemas[s], request);
      if (s == i % schemas.size()) REQUIRE(classifier.why_missed(s, request).has_value() != match);
      const auto key = [&](std::size_t k) {
        return std::tie(schemas[k].precedence, schemas[k].name);
      };
      if (match && (!want || key(s) < key(want->schema))) want = {s, 0};
    }
    REQUIRE(classifier.classify(request, flow) == want);
    if (want) REQUIRE_FALSE(shadowed.contains(want->schema));
  }
}

TEST_CASE("each of thousands of schemas for one subject is found") {
  std::vector<FlowSchema> schemas;
  schemas.reserve(2000);
  for (int i = 0; i < 2000; ++i) {
    schemas.push_back(everyone(std::to_string(i), 5, {"/" + std::to_string(i % 50)}));
    schemas.back().models = {std::to_string(i / 50) + "-*"};
  }
  const Classifier classifier{schemas, one_level()};
  std::string flow;
  for (std::size_t i = 0; i < schemas.size(); ++i) {
    const std::string path = "/" + std::to_string(i % 50) + "/x";
    const std::string model = std::to_string(i / 50) + "-large";
    REQUIRE(classifier.classify({.path = path, .model = model}, flow) == Classification{i, 0});
  }
  CHECK(classifier.shadowed().empty());
}

TEST_CASE("what nothing matches goes to catch-all, or else to default") {
  std::vector schemas{everyone("default", 2, {"/a"}), everyone("other", 3, {"/a"})};
  std::string flow;
  CHECK(Classifier{schemas, one_level()}.classify({.path = "/b"}, flow)->schema == 0);
  schemas.push_back(everyone("catch-all", 4, {"/a"}));
  CHECK(Classifier{schemas, one_level()}.classify({.path = "/b"}, flow)->schema == 2);
}

TEST_CASE("anonymous flows are told apart by address and key bucket") {
  const auto flow_of = [](const Request& request, std::int32_t queues = 64) {
    std::string flow = "stale";
    REQUIRE(Classifier{{everyone("all", 5)}, one_level(queues)}.classify(request, flow));
    return flow;
  };
  const Request named{.user = "ann#1", .address = "::1", .key_bucket = "7"};
  const Request anonymous{.user = anonymous_user, .address = "::1", .key_bucket = "7"};
  CHECK(flow_of(named) == "ann#1");
  CHECK(flow_of(named, 1).empty());
  CHECK(flow_of(anonymous) == "system:anonymous@::1#7");
  CHECK(without_key_bucket(flow_of(anonymous), anonymous) == "system:anonymous@::1");
  CHECK(without_key_bucket("ann#1", named) == "ann#1");
}

TEST_CASE("a miss and a shadow are explained") {
  std::vector schemas{everyone("narrow", 9, {"/a/b", "/a/c/*"}), everyone("wide", 5, {"/a"}),
                      everyone("dangling", 2)};
  schemas[2].level = "gone";
  const Classifier classifier{schemas, one_level()};
  CHECK(classifier.why_missed(1, {.path = "/b"}) ==
        "no rule for this caller and verb covers the path \"/b\"");
  CHECK(classifier.why_missed(2, {}) == "its priority level \"gone\" does not exist");
  const std::vector<Shadowed> shadowed = classifier.shadowed();
  REQUIRE(shadowed.size() == 1);
  CHECK(shadowed[0].schema == 0);
  CHECK(shadowed[0].by == std::vector<std::size_t>{1});
}

}  // namespace
}  // namespace fairgate::apf
