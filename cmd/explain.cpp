#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <iostream>

#include "cmd/commands.hpp"
#include "gateway/http/head.hpp"
#include "gateway/policy/seating.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::cmd {
namespace {

using Json = nlohmann::ordered_json;
using policy::Answer;

void print(const policy::Explanation& explanation) {
  for (const auto& [label, text] : explanation.rows) fmt::print("{:<16}{}\n", label, text);
  if (!explanation.misses.empty()) fmt::print("\nEarlier schemas that did not match:\n");
  for (const auto& [precedence, schema, why] : explanation.misses) {
    fmt::print("  {:>5}  {:<28}  {}\n", precedence, schema, why);
  }
}

std::vector<policy::Explanation::Row> rows_about(const config::Backend& backend,
                                                 std::string_view uid) {
  for (const apf::FlowSchema& schema : backend.schemas) {
    if (!same_ignoring_case(schema.uid, uid)) continue;
    return {{"Flow schema", fmt::format("{} (precedence {})", schema.name, schema.precedence)},
            {"Priority level", schema.level}};
  }
  for (const apf::PriorityLevel& level : backend.levels) {
    if (!same_ignoring_case(level.uid, uid)) continue;
    std::vector<std::string_view> users;
    for (const apf::FlowSchema& schema : backend.schemas) {
      if (schema.level == level.name) users.emplace_back(schema.name);
    }
    return {{"Priority level", level.name},
            {"Flow schemas", users.empty() ? "none" : fmt::format("{}", fmt::join(users, ", "))}};
  }
  return {};
}

Question read_question(const std::string& line) {
  const Json given = Json::parse(line);
  const Json groups = given.value("groups", Json{});
  Question question{given.at("method"), given.at("target"),
                    given.value("user", std::string{apf::anonymous_user})};
  if (!groups.is_null()) groups.get_to(question.groups);
  question.host = http::host_of(given.value("host", ""));
  question.model = given.value("model", "");
  return question;
}

Json to_json(const Answer& answer) {
  Json line = {{"flowSchema", nullptr}, {"priorityLevel", nullptr}};
  if (answer.call.classification) {
    line["flowSchema"] = answer.backend->schema_of(answer.call).name;
    line["priorityLevel"] = answer.backend->level_of(answer.call).name;
    line["flow"] = answer.call.flow;
  }
  if (answer.refusal) line["refusedWith"] = answer.refusal->status();
  return line;
}

}  // namespace

int explain(const config::Options& options, const Question& question) {
  config::Loaded loaded = load_and_report(options);
  if (!loaded.config) return 1;
  const policy::Policy policy{std::move(*loaded.config)};

  Question asked = question;
  asked.host = http::host_of(question.host);
  print(policy::explain(policy, asked, [&policy](const policy::Backend& backend) {
    return policy::seats_of(backend.settings, policy.config().gateway.replicas);
  }));
  return 0;
}

int explain_uid(const config::Options& options, const std::string& uid) {
  const config::Loaded loaded = load_and_report(options);
  if (!loaded.config) return 1;
  for (const config::Backend& backend : loaded.config->backends) {
    if (auto rows = rows_about(backend, trim(uid)); !rows.empty()) {
      print({std::move(rows)});
      return 0;
    }
  }
  fmt::print(stderr,
             "error: no FlowSchema or level has that UID\n  fix: give the files, --protocol and "
             "--kubeconfig that the gateway has\n");
  return 1;
}

int explain_batch(const config::Options& options) {
  config::Loaded loaded = load_and_report(options);
  if (!loaded.config) return 1;
  const policy::Policy policy{std::move(*loaded.config)};

  std::ios::sync_with_stdio(false);
  int exit_code = 0;
  std::size_t number = 0;
  for (std::string line; std::getline(std::cin, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    Json result;
    try {
      const Question question = read_question(line);
      result = to_json(Answer{policy, question});
    } catch (const Json::exception& error) {
      fmt::print(stderr,
                 "line {}: error: {}\n  fix: give one JSON object a line, with the strings method, "
                 "target and user and the list groups\n",
                 number, error.what());
      result = {{"error", "this line could not be read"}};
      exit_code = 1;
    }
    std::cout << result.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
  }
  return exit_code;
}

}  // namespace fairgate::cmd
