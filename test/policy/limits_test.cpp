#include <fmt/format.h>
#include <fmt/ranges.h>

#include <deque>
#include <map>

#include "gateway/policy/explanation.hpp"
#include "gateway/policy/limits/bill.hpp"
#include "gateway/policy/limits/match.hpp"
#include "gateway/policy/limits/standing.hpp"
#include "gateway/policy/limits/usage.hpp"
#include "test/config/loading.hpp"

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;
using config::testing::own;

std::string limit(const std::string& spec, const std::string& name = "main") {
  return own("RateLimit", spec, name);
}

config::Config load(const std::string& text, const std::string& backend = "protocol: inference",
                    const std::string& gateway = "stateDir: state") {
  return config::testing::valid(config::testing::load_text(
      own("Gateway", gateway) + own("Backend", backend + ", servers: ['http://127.0.0.1:1']") +
      text));
}

// Its room is exactly as large as was asked for, so that a sanitizer sees any write past it.
struct Fields final : ReplyFields {
  char* make_room(std::size_t bytes) override { return rooms.emplace_back(bytes).data(); }
  void add(std::string_view name, std::string_view value) override {
    CHECK(found.emplace(name, value).second);
  }
  void remove(std::string_view name) override { found.erase(std::string{name}); }

  std::deque<std::vector<char>> rooms;
  std::map<std::string, std::string> found;
};

// Decides calls on a clock that starts at noon, UTC.
class Desk {
 public:
  struct Visit {
    Visit(const Policy& policy, Question asked)
        : question{std::move(asked)}, answer{policy, question} {}
    Question question;
    Answer answer;
    std::optional<Bill> opened;
    Ruling ruling;
    Clocks decided;

    [[nodiscard]] Bill& bill() { return opened.value(); }  // NOLINT(bugprone-unchecked-*)
    [[nodiscard]] Refusal refusal() const { return ruling.refusal.value_or(Refusal{}); }
    [[nodiscard]] bool granted() const { return ruling.kind == Ruling::Kind::granted; }
  };

  explicit Desk(config::Config config)
      : policy{std::move(config)}, limits_{policy.config(), nullptr, {}} {}

  Visit& ask(std::optional<TokenDemand> demand = {},
             Question question = {"POST", "/v1/completions", "alice"}) {
    Visit& visit = visits_.emplace_back(policy, std::move(question));
    visit.answer.call.demand = demand;
    const config::Backend& backend = visit.answer.backend->settings;
    const Call& call = visit.answer.call;
    visit.opened.emplace(Bill::Order{limits_, limits_.applying(backend, call), backend, call},
                         now().steady);
    visit.decided = now();
    visit.ruling = visit.bill().take(now());
    return visit;
  }

  // Whether a stream that has used so many tokens may go on.
  bool grow(Visit& visit, std::int64_t tokens) const {
    if (visit.bill().covers(tokens)) return true;
    visit.bill().ask_for_more(tokens);
    do {
      visit.ruling = visit.bill().take(now());
    } while (visit.ruling.kind == Ruling::Kind::ask_again);
    return visit.granted();
  }

  std::map<std::string, std::string> fields(Visit& visit) const {
    Fields fields;
    describe_standing(visit.bill(), {visit.decided, now().steady - visit.decided.steady}, fields);
    return fields.found;
  }

  [[nodiscard]] Clocks now() const {
    const auto wall = ratelimit::start_of(20'000 * 24 + 12) + elapsed;  // 4 October 2024
    return {Instant{} + elapsed, wall, wall};
  }

  Policy policy;
  Duration elapsed{};

 private:
  Limits limits_;
  std::deque<Visit> visits_;
};

TEST_CASE("every field of match and of except selects") {
  const auto [field, hit, miss] = GENERATE(table<std::string, std::string, std::string>({
      {"users", "bob, alice", "bob"},
      {"groups", "team-a", "team"},
      {"models", "llama-*", "llama"},
      {"verbs", "CREATE", "get"},
      {"resources", "pods", "nodes"},
      {"resources", "pods/eviction", "pods/exec"},
      {"namespaces", "web", "default"},
      {"methods", "post", "GET"},
      {"pathPrefixes", "/api/v1", "/api/v"},
      {"headers", "X-Team=a", "X-Team=b"},
      {"sourceCIDRs", "192.0.2.0/24", "192.0.3.0/24"},
      {"priorityLevels", "global-default", "catch-all"},
      {"backends", "main", "other"},
  }));
  CAPTURE(field);
  const auto denies = [name = field](const std::string& part, const std::string& entries) {
    Desk desk{load(limit("deny: true, " + part + ": {" + name + ": [" + entries + "]}"),
                   "protocol: kubernetes")};
    return !desk.ask({}, {.method = "POST",
                          .target = "/api/v1/namespaces/web/pods/a/eviction",
                          .user = "alice",
                          .groups = {"team-a", "system:authenticated"},
                          .address = "192.0.2.7",
                          .headers = {"X-Team: a"},
                          .model = "llama-3"})
                .granted();
  };
  CHECK((denies("match", hit) && !denies("match", miss)));
  CHECK((!denies("except", hit) && denies("except", miss)));
}

TEST_CASE("a limit that names two of a caller's groups is charged once") {
  Desk desk{load(limit("match: {groups: [a, b]}, concurrency: 2"))};
  const Question member{"GET", "/", "alice", {"a", "b"}};
  CHECK((desk.ask({}, member).granted() && desk.ask({}, member).granted()));
  CHECK_FALSE(desk.ask({}, member).granted());
}

TEST_CASE("different values make different keys, of bounded length") {
  const auto key_of = [](const std::string& user, const std::string& model) {
    using Kind = apf::Dimension::Kind;
    const config::RateLimit limit{.per = {{Kind::user}, {Kind::model}}};
    return policy::key_of(limit, {.user = user, .model = model});
  };
  CHECK(key_of("alice", "llama") == "alice|llama");
  CHECK(key_of("a|b", "c") != key_of("a", "b|c"));
  CHECK(key_of("a\\", "|c") != key_of("a|", "c"));
  const std::string lengthy(5000, 'x');
  CHECK(key_of("a", lengthy + "1") != key_of("a", lengthy + "2"));
  CHECK(key_of("a", lengthy).size() == max_key_bytes);
}

TEST_CASE("a key that the request holds is the one that would be built") {
  using Kind = apf::Dimension::Kind;
  const std::string text =
      GENERATE(as<std::string>{}, "", "a|b\\", "system:anonymous", std::string(max_key_bytes, 'x'),
               std::string(max_key_bytes + 1, 'x'));
  const apf::Request request{.user = text, .address = "192.0.2.7", .model = text};
  int held = 0;
  for (const std::vector<apf::Dimension>& per : std::vector<std::vector<apf::Dimension>>{
           {}, {{Kind::user}}, {{Kind::model}}, {{Kind::address}}, {{Kind::user}, {Kind::model}}}) {
    const std::string built = key_of({.per = per}, request);
    const auto plain = plain_key_of(per, request);
    CHECK(plain.value_or(built) == built);
    held += plain ? 1 : 0;
  }
  CHECK(held == (text.size() > max_key_bytes ? 2 : request.anonymous() ? 3 : 4));
}

TEST_CASE("the longest wait refuses, and waiting that long is enough") {
  Desk desk{load(limit("requests: {limit: 1, period: 1s}", "fast") +
                 limit("requests: {limit: 3, period: 7s, burst: 1}", "slow"))};
  REQUIRE(desk.ask().granted());
  const Refusal refusal = desk.ask().refusal();
  CHECK(refusal.limit == "slow");
  desk.elapsed = refusal.retry_after.value_or(0s) - 1ms;
  CHECK_FALSE(desk.ask().granted());
  desk.elapsed += 1ms;
  CHECK(desk.ask().granted());
}

TEST_CASE("pacing spaces requests as client-go does") {
  Desk desk{load(limit("requests: {limit: 10, period: 1s, burst: 2}, maxWait: 300ms"))};
  for (const auto delay : {0ms, 0ms, 100ms, 200ms, 300ms}) {
    const Ruling& ruling = desk.ask().ruling;
    CHECK(ruling.kind == Ruling::Kind::granted);
    CHECK(std::chrono::round<std::chrono::milliseconds>(ruling.delay) == delay);
  }
  CHECK(desk.ask().refusal().reason == Reason::rate_limit);
}

TEST_CASE("a burst cannot overshoot a quota of tokens, and settling frees the rest") {
  Desk desk{load(limit("quota: {tokens: 1000, period: day}"))};
  const TokenDemand demand{50, 250};
  auto& first = desk.ask(demand);
  auto& second = desk.ask(demand);
  CHECK(desk.ask(demand).granted());
  const Refusal refusal = desk.ask(demand).refusal();
  CHECK((refusal.reason == Reason::quota && refusal.retry_after == 12h));
  first.bill().settle(101, desk.now());
  CHECK_FALSE(desk.ask(demand).granted());
  second.bill().settle(std::nullopt, desk.now());
  second.bill().settle(std::nullopt, desk.now());
  CHECK(desk.fields(desk.ask(demand))["x-ratelimit-remaining-tokens"] == "299");
  CHECK_FALSE(desk.ask(TokenDemand{1, 1000}).refusal().retry_after);
  desk.elapsed = 12h;
  CHECK(desk.ask(TokenDemand{1, 999}).granted());
}

TEST_CASE("a bucket refuses a larger input for good, and lends for a longer output") {
  Desk desk{load(limit("tokens: {limit: 10, period: 1s, burst: 100}, maxWait: 1s"))};
  const Refusal refusal = desk.ask(TokenDemand{200, 10}).refusal();
  CHECK((refusal.reason == Reason::token_budget && !refusal.retry_after));
  auto& stream = desk.ask(TokenDemand{10, 500});
  CHECK((stream.granted() && stream.ruling.delay == 0s));
  CHECK(desk.grow(stream, 600));
  stream.bill().settle(150, desk.now());
  const Duration wait = desk.ask(TokenDemand{20, 10}).refusal().retry_after.value_or(0s);
  CHECK(std::chrono::round<std::chrono::milliseconds>(wait) == 8s);
}

TEST_CASE("a stream with no bound has all that is left of its quotas, and no more") {
  Desk desk{load(limit("quota: {tokens: 2500, requests: 1, period: day}", "small") +
                 limit("quota: {tokens: 2900, period: day}", "large"))};
  auto& stream = desk.ask(TokenDemand{50});
  std::int64_t tokens = 50;
  while (tokens < 5000 && desk.grow(stream, tokens)) ++tokens;
  CHECK(tokens == 2501);
  CHECK((stream.refusal().reason == Reason::quota && stream.refusal().limit == "small"));
}

TEST_CASE("tokens count by the backend's cost, and only for a metered call") {
  Desk desk{load(limit("quota: {tokens: 100, period: day}, maxInputTokens: 40"),
                 "protocol: inference, tokenCost: {input: 0.5, output: 4}")};
  CHECK(desk.ask(TokenDemand{41, 1}).refusal().status() == 400);
  CHECK_FALSE(desk.ask(TokenDemand{40, 7, 3}).granted());
  CHECK(desk.ask(TokenDemand{40, 10, 2}).granted());
  CHECK(desk.ask().granted());
}

TEST_CASE("the tightest output bound applies, and a shadow one guards nothing") {
  Desk desk{load(limit("maxOutputTokens: 500", "all") +
                 limit("maxOutputTokens: 100, match: {users: [alice]}", "hers") +
                 limit("maxOutputTokens: 1, shadow: true", "trial"))};
  const config::Config& config = desk.policy.config();
  const auto bound = [&](const char* user) {
    return max_output_tokens(config, config.backends[0],
                             desk.ask({}, {"GET", "/", user}).answer.call);
  };
  CHECK((bound("alice") == 100 && bound("bob") == 500));
  CHECK(has_token_limit(config, config.backends[0]));
  const config::Config trial = load(limit("maxOutputTokens: 1, shadow: true"));
  CHECK_FALSE(has_token_limit(trial, trial.backends[0]));
}

TEST_CASE("each inference API gets its own fields, of the scarcest limit") {
  Desk desk{load(limit("requests: {limit: 60, period: 1m}, tokens: {limit: 600, period: 1m}") +
                 limit("quota: {requests: 5, period: day}", "daily"))};
  auto fields = desk.fields(desk.ask(TokenDemand{5, 10}));
  CHECK(fields["RateLimit"] == R"("main";r=59;t=1, "daily";r=4;t=43200)");
  CHECK(fields["x-ratelimit-limit-requests"] == "5");
  CHECK(fields["x-ratelimit-reset-requests"] == "12h");
  CHECK(fields["x-ratelimit-remaining-tokens"] == "585");
  CHECK(fields["x-ratelimit-reset-tokens"] == "1s500ms");
  fields = desk.fields(desk.ask(TokenDemand{5, 10}, {"POST", "/v1/messages", "alice"}));
  CHECK(fields["anthropic-ratelimit-tokens-remaining"] == "570");
  CHECK(fields["anthropic-ratelimit-tokens-reset"] == "2024-10-04T12:00:03Z");
  CHECK_FALSE(fields.contains("x-ratelimit-limit-requests"));
}

TEST_CASE("the lists have an item for each count of requests, however many and long") {
  const std::string spec =
      "requests: {limit: 1, period: 24h, burst: 2000000000}, concurrency: 3, "
      "tokens: {limit: 9, period: 1s}, quota: {requests: 1000000000000000, period: day}";
  const int count = GENERATE(1, 2, 40);
  std::string limits = limit("requests: {limit: 1, period: 1s}, shadow: true", "hidden");
  std::vector<std::string> policies;
  std::vector<std::string> states;
  for (int i = 0; i < count; ++i) {
    const std::string name = fmt::format("{:02}{}", i, std::string(60, 'n'));
    limits += limit(spec, name);
    policies.push_back(fmt::format(R"("{0}";q=1;w=86400, )"
                                   R"("{0}/concurrency";q=3;qu="concurrent-requests", )"
                                   R"("{0}/quota.requests";q=1000000000000000;w=86400)",
                                   name));
    states.push_back(fmt::format(R"("{0}";r=1999999999;t=86400, "{0}/concurrency";r=2, )"
                                 R"("{0}/quota.requests";r=999999999999999;t=43200)",
                                 name));
  }
  Desk desk{load(limits)};
  auto fields = desk.fields(desk.ask(TokenDemand{1, 1}));
  CHECK(fields["RateLimit-Policy"] == fmt::to_string(fmt::join(policies, ", ")));
  CHECK(fields["RateLimit"] == fmt::to_string(fmt::join(states, ", ")));
}

TEST_CASE("a reply tells waits as of its own time, and a quota's end to the second") {
  Desk desk{load(limit("requests: {limit: 1, period: 3s, burst: 1}, maxWait: 5s"))};
  REQUIRE(desk.ask().granted());
  auto& paced = desk.ask(TokenDemand{1, 1});
  desk.elapsed = 3500ms;
  auto fields = desk.fields(paced);
  CHECK(fields["RateLimit"] == R"("main";r=0;t=3)");
  CHECK(fields["x-ratelimit-reset-requests"] == "2s500ms");

  Desk daily{load(limit("quota: {requests: 5, period: day}"))};
  daily.elapsed = 1234567ns;
  auto& visit = daily.ask(TokenDemand{1, 1}, {"POST", "/v1/messages", "alice"});
  daily.elapsed = 1h;
  CHECK(daily.fields(visit)["anthropic-ratelimit-requests-reset"] == "2024-10-05T00:00:00Z");
}

TEST_CASE("a period that has ended since the call was counted has no time left") {
  Desk desk{load(limit("quota: {requests: 5, period: day}"))};
  auto& visit = desk.ask(TokenDemand{1, 1});
  desk.elapsed = 12h + 5s;
  if (GENERATE(false, true)) visit.decided = desk.now();  // As when the store answers late.
  auto fields = desk.fields(visit);
  CHECK(fields["RateLimit"] == R"("main";r=4;t=0)");
  CHECK(fields["x-ratelimit-reset-requests"] == "0s");
}

TEST_CASE("without the store a replica has its share, and at least one slot") {
  const auto [spec, share] = GENERATE(table<std::string, int>({
      {"requests: {limit: 30, period: 1h}", 10},
      {"requests: {limit: 1, period: 1h}", 1},
      {"quota: {requests: 31, period: day}", 10},
      {"concurrency: 6", 2},
      {"concurrency: 2", 1},
  }));
  Desk desk{load(limit("scope: global, " + spec), "protocol: inference",
                 "replicas: 3, store: {url: 'redis://127.0.0.1'}")};
  int granted = 0;
  while (granted < 100 && desk.ask().granted()) ++granted;
  CHECK(granted == share);
}

TEST_CASE("event limits each take a token, and forget the key that was idle longest") {
  using Type = config::EventLimit::Type;
  const EventLimits limits{
      {{Type::namespace_name, 1, 1, 2}, {Type::user, 1, 5}, {Type::server, 1, 6}}, nullptr};
  const auto write = [&](const char* space, Duration elapsed = {}) {
    Call call;
    call.request = {
        .user = "alice", .verb = "create", .resource = "events", .namespace_name = space};
    REQUIRE(limits.applies(call));
    return limits.take(call, {}, Instant{} + elapsed).value_or(Refusal{}).message;
  };
  CHECK(write("a").empty());
  CHECK(write("a") == "Too many requests: limit reached on type Namespace for key a");
  for (const char* space : {"b", "c", "a"}) CHECK(write(space).empty());
  CHECK(write("d") == "Too many requests: limit reached on type User for key alice");
  CHECK(write("e") ==
        "Too many requests: [limit reached on type User for key alice, "
        "limit reached on type Server for key ]");
  CHECK(write("e", 1s).empty());
}

TEST_CASE("an event's body is read as far as it is whole") {
  using namespace std::string_literals;
  const std::string body =
      "k8s\0\x12\x14\x0a\x03\x0a\x01n\x40\x81\x01\x12\x05\x0a\x03Pod\x2a\x03\x0a\x01s"s;
  CHECK(read_event({}, body).name == "n");
  CHECK(read_event({}, body).source_and_object == "sPod");
  for (std::size_t size = 0; size < body.size(); ++size) {
    CHECK(read_event({}, body.substr(0, size)).source_and_object.empty());
  }
  CHECK(read_event({}, R"({"source": 5, "involvedObject": {"kind": "Pod", "name": []}})")
            .source_and_object == "Pod");
}

TEST_CASE("past its bound, token usage is still counted") {
  TokenUsage usage;
  for (std::size_t i = 0; i < TokenUsage::max_rows + 5; ++i) {
    usage.add({.user = std::to_string(i)}, {.output = 1}, {});
  }
  usage.add({.user = "next hour"}, {.output = 1}, ratelimit::start_of(1));
  std::map<std::string, std::int64_t> output;
  for (const UsageRow& row : usage.take()) output[row.user] += row.tokens.output;
  CHECK(output.size() == TokenUsage::max_rows + 2);
  CHECK(output[TokenUsage::others] == 5);
  CHECK(usage.take().empty());
}

}  // namespace
}  // namespace fairgate::policy
