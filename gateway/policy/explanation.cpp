#include "gateway/policy/explanation.hpp"

#include <fmt/format.h>

#include "apf/seats.hpp"
#include "config/duration.hpp"
#include "gateway/policy/identity.hpp"
#include "gateway/policy/limits/explanation.hpp"
#include "gateway/policy/seating.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::policy {
namespace {

using Rows = std::vector<Explanation::Row>;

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

std::string describe_seats(const Backend& backend, const Call& call, std::int32_t seats) {
  if (backend.level_of(call).exempt) return "1; exempt, so it never waits";
  const apf::SeatLimits limits =
      apf::seat_limits(backend.classifier.levels(), seats,
                       mode_of(backend.settings.protocol))[call.classification->level];
  return fmt::format("1{}; the level has {} (never fewer than {}, up to {} by borrowing)",
                     call.long_running() ? " until the watch is established" : "", limits.nominal,
                     limits.lower, limits.upper);
}

void add_class(Rows& rows, const Backend& backend, const Call& call, std::int32_t seats) {
  const apf::FlowSchema& schema = backend.schema_of(call);
  const apf::PriorityLevel& level = backend.level_of(call);
  rows.push_back({"Flow schema", fmt::format("{} (precedence {}, UID {})", schema.name,
                                             schema.precedence, schema.uid)});
  rows.push_back({"Priority level", fmt::format("{} (UID {})", level.name, level.uid)});
  rows.push_back({"Flow", call.flow.empty() ? "one for the whole schema" : call.flow});
  rows.push_back({"Seats", describe_seats(backend, call, seats)});
  if (level.exempt) return;
  rows.push_back({"With none free",
                  level.queuing
                      ? fmt::format("waits up to {} in one of {} queues of {} requests",
                                    config::format_duration(backend.wait_limit(call)),
                                    level.queuing->hand_size, level.queuing->queue_length_limit)
                      : "is refused at once"});
}

void add_shadowed(std::vector<Explanation::Row>& rows, const apf::Classifier& classifier,
                  const Call& call) {
  std::string names;
  for (const std::size_t index : classifier.order()) {
    if (index == call.classification->schema || classifier.why_missed(index, call.request))
      continue;
    const apf::FlowSchema& schema = classifier.schemas()[index];
    names += fmt::format("{}{} ({})", names.empty() ? "" : ", ", schema.name, schema.precedence);
  }
  if (!names.empty()) rows.push_back({"Shadows", names + ", which would match too"});
}

std::vector<Explanation::Miss> misses_of(const apf::Classifier& classifier, const Call& call) {
  std::vector<Explanation::Miss> misses;
  for (const std::size_t index : classifier.order()) {
    auto why = classifier.why_missed(index, call.request);
    if (!why) break;
    const apf::FlowSchema& schema = classifier.schemas()[index];
    misses.push_back({schema.precedence, schema.name, std::move(*why)});
  }
  return misses;
}

}  // namespace

Answer::Answer(const Policy& policy, const Question& question) : question_{question} {
  call.request.headers = this;
  auto routed = policy.route(question.method, question.target, question.host, question.model, call);
  backend = routed.backend;
  refusal = std::move(routed.refusal);
  if (refusal) return;

  call.request.user = question.user;
  call.request.groups = question.groups;
  call.request.address = question.address;
  call.address = config::Address::parse(question.address).value_or(config::Address{});
  refusal = backend->protocol->authorize(call);
  if (!refusal) backend->classify(call);
}

std::optional<std::string_view> Answer::find(std::string_view name) const {
  if (name == "host") return question_.host;
  for (std::string_view header : question_.headers) {
    if (same_ignoring_case(take_until(header, ':'), name)) return trim(header);
  }
  return std::nullopt;
}

Explanation explain(const Policy& policy, Question question,
                    const std::function<std::int32_t(const Backend&)>& seats) {
  if (question.user.empty()) question.user = apf::anonymous_user;
  question.groups =
      with_implied_group(with_service_account_groups({question.user, "", question.groups})).groups;
  const Answer answer{policy, question};
  const Call& call = answer.call;

  Rows rows{{"Caller", fmt::format("{}, in {}", question.user, fmt::join(question.groups, ", "))}};
  if (answer.backend != nullptr) {
    const config::Backend& backend = answer.backend->settings;
    rows.push_back({"Backend", fmt::format("{} ({})", backend.name, name_of(backend.protocol))});
  }
  if (const Verdict& refusal = answer.refusal) {
    rows.push_back({"Refused", fmt::format("{}: {}", refusal->status(), refusal->message)});
    return {rows};
  }
  rows.push_back({"Request", describe(call.request)});
  if (!call.classification) {
    rows.push_back(
        {"Flow schema", call.long_running()
                            ? "none: a long-running request is not queued and holds no seat"
                            : "none: priority and fairness is off"});
    explain_limits(policy.config(), answer.backend->settings, call, rows);
    return {rows};
  }
  add_class(rows, *answer.backend, call, seats(*answer.backend));
  add_shadowed(rows, answer.backend->classifier, call);
  explain_limits(policy.config(), answer.backend->settings, call, rows);
  return {rows, misses_of(answer.backend->classifier, call)};
}

}  // namespace fairgate::policy
