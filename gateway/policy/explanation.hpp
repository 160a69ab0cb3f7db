// What the gateway would decide about a request, and that in words: for `fairgate explain` and for
// the live page.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "gateway/policy/policy.hpp"

namespace fairgate::policy {

struct Question {
  std::string method;
  std::string target;
  std::string user;
  std::vector<std::string> groups;
  std::string host;
  std::string address = "127.0.0.1";
  std::vector<std::string> headers;  // Each as `Name: value`.
  std::string model;
};

// The steps before a request queues, with its groups taken as final. The question outlives it.
class Answer final : apf::Headers {
 public:
  Answer(const Policy& policy, const Question& question);

  Call call;
  const Backend* backend = nullptr;
  Verdict refusal;

 private:
  [[nodiscard]] std::optional<std::string_view> find(std::string_view name) const override;

  const Question& question_;
};

struct Explanation {
  struct Row {
    std::string label;
    std::string text;
  };
  struct Miss {
    std::int32_t precedence = 0;
    std::string schema;
    std::string why;
  };
  std::vector<Row> rows;
  std::vector<Miss> misses;  // The schemas that were tried before the one that matched.
};

// Adds the groups that the apiserver would. `seats` gives a backend's seats on one replica.
[[nodiscard]] Explanation explain(const Policy& policy, Question question,
                                  const std::function<std::int32_t(const Backend&)>& seats);

}  // namespace fairgate::policy
