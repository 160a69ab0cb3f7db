// Reading request lines as kube-apiserver does.
#include <nlohmann/json.hpp>

#include <fstream>
#include <random>

#include "gateway/policy/errors.hpp"
#include "gateway/policy/kubernetes/selectors.hpp"
#include "gateway/policy/policy.hpp"
#include "gateway/policy/url.hpp"
#include "test/support/catch.hpp"

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;
using nlohmann::json;

// The status that refuses the request line, or 0.
int read(std::string_view method, std::string_view target, Call& call) {
  if (!read_request_line(method, target, call)) return 400;
  const Verdict refusal = kubernetes_protocol()->read_head(call);
  return refusal ? refusal->status() : 0;
}

TEST_CASE("every recorded request has the attributes that the apiserver gave it") {
  std::ifstream recording{FAIRGATE_SOURCE_DIR "/test/data/apf/classification.jsonl"};
  int rows = 0;
  for (std::string line; std::getline(recording, line); ++rows) {
    CAPTURE(line);
    const json row = json::parse(line);
    const std::string method = row["method"];
    const std::string target = row["target"];
    Call call;
    REQUIRE(read(method, target, call) == row.value("refusedWith", 0));
    if (row.contains("refusedWith")) continue;

    const apf::Request& request = call.request;
    const json got = {{"resourceRequest", request.is_resource},
                      {"verb", request.verb},
                      {"apiGroup", request.api_group},
                      {"resource", request.resource},
                      {"subresource", request.subresource},
                      {"namespace", request.namespace_name},
                      {"name", request.name}};
    for (const auto& [key, value] : got.items()) CHECK(row[key] == value);
    CHECK((call.hold == Hold::never) == row["flowSchema"].is_null());
  }
  CHECK(rows == 1500);
}

TEST_CASE("a request waits a quarter of its own timeout, and a watch ignores that") {
  const auto longest_wait = [](std::string_view target) {
    Call call;
    REQUIRE(read("GET", target, call) == 0);
    return call.longest_wait;
  };
  CHECK(longest_wait("/api/v1/pods?timeout=4s") == Duration{1s});
  CHECK(!longest_wait("/api/v1/pods?timeout=0"));
  CHECK(!longest_wait("/api/v1/pods?timeout="));
  CHECK(!longest_wait("/api/v1/pods?watch&timeout=nonsense"));
}

TEST_CASE("a field selector names an object only if every list option is well formed") {
  struct Row {
    const char* query;
    const char* name;
  };
  const Row row = GENERATE(values<Row>({
      {"fieldSelector=metadata.name=db", "db"},
      {"fieldSelector=metadata.name==db,,a!=b", "db"},
      {"fieldSelector=metadata.name=z,metadata.name=a", "a"},
      {"fieldSelector=metadata.name=a\\,b", "a,b"},
      {"fieldSelector=metadata.name!=db", ""},
      {"fieldSelector=metadata.name=a=b", ""},
      {"fieldSelector=metadata.name=..", ""},
      {"fieldSelector=metadata.name=db,broken", ""},
      {"fieldSelector=metadata.name=db&limit=", ""},
      {"fieldSelector=metadata.name=db&limit=%2B5", "db"},
      {"fieldSelector=metadata.name=db&labelSelector=a+in+(b,c),!d,x.io/e>1,f", "db"},
      {"fieldSelector=metadata.name=db&labelSelector=a+in+b", ""},
      {"fieldSelector=metadata.name=db&labelSelector=a=b,", ""},
  }));
  CAPTURE(row.query);
  CHECK(name_from_list_options(row.query) == row.name);
}

TEST_CASE("a query's first readable value wins") {
  CHECK(query_value("a=1;b&a=%zz&%61=x+y&a=z", "a") == "x y");
  CHECK(query_value("a", "a") == "");
  CHECK(!query_value("A=1&ab=2", "a"));
}

TEST_CASE("an error's body is JSON whatever bytes its message has") {
  std::mt19937 random{7};
  for (int round = 0; round < 200; ++round) {
    Refusal refusal{static_cast<Reason>(random() % reasons.size()), "", 1500ms};
    while (random() % 12 != 0) refusal.message += static_cast<char>(random());
    for (const Dialect dialect :
         {Dialect::openai, Dialect::anthropic, Dialect::tgi, Dialect::ollama}) {
      CHECK(json::parse(error_body(dialect, refusal)).contains("error"));
    }
    const json status = json::parse(error_body(Dialect::kubernetes, refusal));
    CHECK(status["code"] == refusal.status());
    CHECK(status["details"]["retryAfterSeconds"] == 2);
  }
}

}  // namespace
}  // namespace fairgate::policy
