#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <iostream>

#include "cmd/commands.hpp"
#include "config/duration.hpp"
#include "gateway/http/head.hpp"
#include "gateway/policy/identity.hpp"
#include "gateway/policy/policy.hpp"
#include "gateway/policy/seating.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::cmd {
namespace {

using Json = nlohmann::ordered_json;

// What the gateway would decide about a request before it queues. The question outlives it.
struct Answer {
  Answer(const policy::Policy& policy, const Question& question) {
    for (std::string_view header : question.headers) {
      const std::string_view name = take_until(header, ':');
      headers.add(name, trim(header));
    }
    headers.authority = question.host;
    call.request.headers = &headers;
    auto routed =
        policy.route(question.method, question.target, http::host_of(question.host), call);
    backend = routed.backend;
    refusal = std::move(routed.refusal);
    if (refusal) return;

    call.request.user = question.user;
    call.request.groups = question.groups;
    call.request.address = question.address;
    call.request.model = question.model;
    call.address = config::Address::parse(question.address).value_or(config::Address{});
    refusal = backend->protocol->authorize(call);
    if (!refusal) backend->classify(call);
  }

  http::Head headers;
  policy::Call call;
  const policy::Backend* backend = nullptr;
  policy::Verdict refusal;
};

void print_row(std::string_view label, std::string_view text) {
  fmt::print("{:<16}{}\n", label, text);
}

std::string describe(const apf::Request& request) {
  if (!request.is_resource)
    return fmt::format("{} {} (not a resource)", request.verb, request.path);
  std::string text = fmt::format("{} {}", request.verb, request.resource);
  if (!request.subresource.empty()) text.append("/").append(request.subresource);
  if (!request.name.empty()) text.append(" named ").append(request.name);
  if (!request.api_group.empty()) text.append(" of ").append(request.api_group);
  if (request.namespace_name.empty()) return text + ", cluster-wide";
  return text.append(" in namespace ").append(request.namespace_name);
}

std::string describe_seats(const Answer& answer, const config::Gateway& gateway) {
  const policy::Backend& backend = *answer.backend;
  if (backend.level_of(answer.call).exempt) return "1; exempt, so it never waits";
  const apf::SeatLimits limits = apf::seat_limits(
      backend.classifier.levels(), policy::seats_of(backend.settings, gateway.replicas),
      policy::mode_of(backend.settings.protocol))[answer.call.classification->level];
  return fmt::format("1{}; the level has {} (never fewer than {}, up to {} by borrowing)",
                     answer.call.long_running() ? " until the watch is established" : "",
                     limits.nominal, limits.lower, limits.upper);
}

void print_class(const Answer& answer, const config::Gateway& gateway) {
  const policy::Call& call = answer.call;
  const apf::FlowSchema& schema = answer.backend->schema_of(call);
  const apf::PriorityLevel& level = answer.backend->level_of(call);
  print_row("Flow schema",
            fmt::format("{} (precedence {}, UID {})", schema.name, schema.precedence, schema.uid));
  print_row("Priority level", fmt::format("{} (UID {})", level.name, level.uid));
  print_row("Flow", call.flow.empty() ? "one for the whole schema" : call.flow);
  print_row("Seats", describe_seats(answer, gateway));
  if (level.exempt) return;
  print_row("With none free",
            level.queuing ? fmt::format("waits up to {} in one of {} queues of {} requests",
                                        config::format_duration(answer.backend->wait_limit(call)),
                                        level.queuing->hand_size, level.queuing->queue_length_limit)
                          : "is refused at once");
}

void print_misses(const Answer& answer) {
  const apf::Classifier& classifier = answer.backend->classifier;
  bool first = true;
  for (const std::size_t index : classifier.order()) {
    const auto why = classifier.why_missed(index, answer.call.request);
    if (!why) return;
    if (std::exchange(first, false)) fmt::print("\nEarlier schemas that did not match:\n");
    const apf::FlowSchema& schema = classifier.schemas()[index];
    fmt::print("  {:>5}  {:<28}  {}\n", schema.precedence, schema.name, *why);
  }
}

Question read_question(const std::string& line) {
  const Json given = Json::parse(line);
  const Json groups = given.value("groups", Json{});
  Question question{given.at("method"), given.at("target"),
                    given.value("user", std::string{apf::anonymous_user})};
  if (!groups.is_null()) groups.get_to(question.groups);
  question.host = given.value("host", "");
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
  if (asked.user.empty()) asked.user = apf::anonymous_user;
  asked.groups = policy::with_implied_group(
                     policy::with_service_account_groups({asked.user, "", asked.groups}))
                     .groups;
  const Answer answer{policy, asked};

  print_row("Caller", fmt::format("{}, in {}", asked.user, fmt::join(asked.groups, ", ")));
  if (answer.backend != nullptr) {
    const config::Backend& backend = answer.backend->settings;
    print_row("Backend", fmt::format("{} ({})", backend.name, name_of(backend.protocol)));
  }
  if (answer.refusal) {
    print_row("Refused", fmt::format("{}: {}", answer.refusal->status(), answer.refusal->message));
    return 0;
  }
  print_row("Request", describe(answer.call.request));
  if (!answer.call.classification) {
    print_row("Flow schema", answer.call.long_running()
                                 ? "none: a long-running request is not queued and holds no seat"
                                 : "none: priority and fairness is off");
    return 0;
  }
  print_class(answer, policy.config().gateway);
  print_misses(answer);
  return 0;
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
