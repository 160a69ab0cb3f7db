#include "gateway/admin/live.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "gateway/policy/explanation.hpp"
#include "gateway/policy/text.hpp"
#include "gateway/policy/url.hpp"

namespace fairgate::admin {
namespace {

using Json = nlohmann::json;

constexpr std::size_t most_rows = 8;

std::string text_of(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json list_of(const auto& items, auto&& describe) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(describe(item));
  return list;
}

Json describe_level(const apf::LevelReport& level) {
  const std::int64_t nominal = level.limits.nominal;
  const auto unless_exempt = [&level](std::int64_t seats) {
    return level.spec.exempt ? 0 : std::max<std::int64_t>(seats, 0);
  };
  const apf::Totals& totals = level.totals;
  return {{"name", level.spec.name},
          {"exempt", level.spec.exempt},
          {"nominal", nominal},
          {"held", level.load.seats},
          {"borrowed", unless_exempt(level.load.seats - nominal)},
          {"lent", unless_exempt(nominal - level.current_limit)},
          {"waiting", level.load.waiting},
          {"queues", level.active_queues},
          {"started", totals.dispatched},
          {"refused", totals.queue_full + totals.concurrency_limit + totals.timed_out}};
}

Json describe_server(const upstream::ServerReport& server) {
  return {{"name", server.name},
          {"health", policy::name_of(server.health)},
          {"open", server.open + server.lasting}};
}

Json describe_backend(const gateway::Backend& backend, net::Loop& loop) {
  const config::Backend& settings = backend.policy.settings;
  apf::Report report;
  if (!settings.max_in_flight) {
    report = backend.state->gate->with_seating(
        loop, [](policy::Seating& seating, Instant now, apf::Changes& /*changes*/) {
          return seating.scheduler().report(now);
        });
  }
  return {{"name", settings.name},
          {"protocol", name_of(settings.protocol)},
          {"seats", backend.state->fleet.seats()},
          {"levels", list_of(report.levels, describe_level)},
          {"servers", list_of(backend.state->fleet.report(), describe_server)}};
}

Json describe_flows(std::span<const record::TopFlows> workers, Instant now) {
  return list_of(record::TopFlows::top(workers, most_rows, now), [](const record::FlowRow& row) {
    const record::Tally& tally = row.tally;
    return Json{{"backend", row.backend},
                {"schema", row.schema},
                {"flow", row.flow},
                {"requests", tally.requests},
                {"refused", tally.refused},
                {"meanWait", apf::to_seconds(tally.waited) / static_cast<double>(tally.requests)}};
  });
}

policy::Question read_question(std::string_view parameters) {
  const auto value = [parameters](std::string_view name) {
    return std::string{trim(policy::query_value(parameters, name).value_or(""))};
  };
  policy::Question question{.method = value("method"),
                            .target = value("target"),
                            .user = value("user"),
                            .host = std::string{http::host_of(value("host"))},
                            .headers = {value("header")},
                            .model = value("model")};
  const std::string groups = value("groups");
  for (std::string_view rest = groups; !rest.empty();) {
    const std::string_view group = trim(take_until(rest, ','));
    if (!group.empty()) question.groups.emplace_back(group);
  }
  return question;
}

}  // namespace

std::string live_state(const gateway::State& state, const gateway::Snapshot& snapshot,
                       net::Loop& loop) {
  return text_of({
      {"canFlood", static_cast<bool>(state.settings.start_flood)},
      {"backends",
       list_of(snapshot.backends,
               [&loop](const gateway::Backend& each) { return describe_backend(each, loop); })},
      {"busiest", describe_flows(state.flows.all, loop.now())},
      {"mostRefused", describe_flows(state.flows.refused, loop.now())},
  });
}

std::string live_explanation(const gateway::Snapshot& snapshot, std::string_view parameters) {
  using policy::Explanation;
  const Explanation explanation = policy::explain(
      snapshot.policy, read_question(parameters), [&snapshot](const policy::Backend& backend) {
        return snapshot.backends[backend.index].state->fleet.seats();
      });
  const auto describe_row = [](const Explanation::Row& row) {
    return Json{{"label", row.label}, {"text", row.text}};
  };
  const auto describe_miss = [](const Explanation::Miss& miss) {
    return Json{{"precedence", miss.precedence}, {"schema", miss.schema}, {"why", miss.why}};
  };
  return text_of({{"rows", list_of(explanation.rows, describe_row)},
                  {"misses", list_of(explanation.misses, describe_miss)}});
}

}  // namespace fairgate::admin
