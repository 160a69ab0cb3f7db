#include "gateway/admin/admin.hpp"

#include <algorithm>
#include <array>

#include "gateway/admin/apf_dumps.hpp"
#include "gateway/admin/metrics.hpp"
#include "gateway/http/responder.hpp"
#include "gateway/policy/text.hpp"
#include "gateway/policy/url.hpp"

namespace fairgate::admin {
namespace {

constexpr std::string_view plain_text = "text/plain; charset=utf-8";
constexpr std::size_t max_body_bytes = 4096;

struct Query {
  gateway::State& state;
  const gateway::Snapshot& snapshot;
  net::Loop& loop;
  std::string_view parameters;
};

struct Page {
  std::string body;
  std::string_view content_type = plain_text;
  int status = 200;
};

Page ok(const Query& /*query*/) { return {"ok\n"}; }

Page readiness(const Query& query) {
  gateway::Lifecycle& lifecycle = query.state.lifecycle;
  if (lifecycle.stopping) return {.body = "stopping\n", .status = 503};
  lifecycle.readiness_asked_at = query.loop.now();
  return ok(query);
}

Page metrics(const Query& query) {
  return {scrape(query.state, query.snapshot, query.loop), "text/plain; version=0.0.4"};
}

// A dump is of one backend: the one that `?backend=` names, or else the first.
Page dump(const Query& query, auto&& copy, auto&& render) {
  const auto name = policy::query_value(query.parameters, "backend");
  for (const gateway::Backend& backend : query.snapshot.backends) {
    if (name && backend.policy.settings.name != *name) continue;
    if (backend.policy.settings.max_in_flight) {
      return {.body = "Priority and fairness is off.\n", .status = 404};
    }
    return {render(backend.state->gate->with_seating(
        query.loop, [&](policy::Seating& seating, Instant now, apf::Changes& /*changes*/) {
          return copy(seating.scheduler(), now);
        }))};
  }
  return {.body = "No backend has that name.\n", .status = 404};
}

Page levels_dump(const Query& query) {
  return dump(
      query, [](apf::Scheduler& scheduler, Instant now) { return scheduler.report(now); },
      dump_priority_levels);
}

Page queues_dump(const Query& query) {
  return dump(
      query, [](apf::Scheduler& scheduler, Instant) { return scheduler.contents(0); }, dump_queues);
}

Page requests_dump(const Query& query) {
  const bool details =
      !policy::query_value(query.parameters, "includeRequestDetails").value_or("").empty();
  return dump(
      query, [](apf::Scheduler& scheduler, Instant) { return scheduler.contents(max_dump_rows); },
      [&](const auto& levels) {
        return dump_requests(levels, details, {query.loop.now(), std::chrono::system_clock::now()});
      });
}

Page index(const Query& query);

struct Route {
  std::string_view path;
  Page (*render)(const Query&);
  bool is_public = false;
};

constexpr auto routes = std::to_array<Route>({
    {"/", index},
    {"/livez", ok, true},
    {"/readyz", readiness, true},
    {"/metrics", metrics, true},
    {"/debug/api_priority_and_fairness/dump_priority_levels", levels_dump},
    {"/debug/api_priority_and_fairness/dump_queues", queues_dump},
    {"/debug/api_priority_and_fairness/dump_requests", requests_dump},
});

Page index(const Query& /*query*/) {
  Page page;
  for (const Route& route : routes) page.body.append(route.path).append("\n");
  return page;
}

class AdminCall final : public http::Responder {
 public:
  AdminCall(net::Loop& loop, http::StreamPtr stream, const http::Peer& peer, gateway::State& state,
            bool open_to_all)
      : Responder{loop, std::move(stream), max_body_bytes},
        peer_{peer},
        state_{state},
        open_to_all_{open_to_all} {}

 private:
  void respond(http::Head& request, std::string_view /*body*/) override {
    const Page page = page_for(request);
    answer(page.status, page.content_type, page.body);
  }

  Page page_for(http::Head& request) {
    const auto snapshot = state_.snapshot();
    std::string_view parameters = request.target;
    const auto* route = std::ranges::find(routes, take_until(parameters, '?'), &Route::path);
    if (route == routes.end()) return {.body = "No such page; / lists them.\n", .status = 404};
    if (request.method != "GET" && request.method != "HEAD") {
      return {.body = "Only GET and HEAD are served here.\n", .status = 405};
    }
    if (!route->is_public && !open_to_all_) {
      const identity::Caller caller = snapshot->identifier.identify(peer_, request);
      const auto& groups = caller.identity->groups;
      if (std::ranges::find_first_of(groups, snapshot->gateway().admin.groups) == groups.end()) {
        return {.body = "This page needs the credentials of a member of admin.groups.\n",
                .status = caller.proof == identity::Proof::none ? 401 : 403};
      }
    }
    return route->render({state_, *snapshot, loop(), parameters});
  }

  const http::Peer& peer_;
  gateway::State& state_;
  bool open_to_all_;
};

}  // namespace

http::Stream::Handler& Admin::serve(http::StreamPtr stream, const http::Peer& peer) {
  return *new AdminCall{loop_, std::move(stream), peer, state_, on_loopback_};
}

}  // namespace fairgate::admin
