#include "gateway/admin/admin.hpp"

#include <algorithm>
#include <array>

#include "gateway/admin/access.hpp"
#include "gateway/admin/apf_dumps.hpp"
#include "gateway/admin/live.hpp"
#include "gateway/admin/live_files.hpp"
#include "gateway/admin/metrics.hpp"
#include "gateway/admin/usage.hpp"
#include "gateway/api/discovery.hpp"
#include "gateway/http/responder.hpp"
#include "gateway/policy/text.hpp"
#include "gateway/policy/url.hpp"

namespace fairgate::admin {
namespace {

constexpr std::string_view plain_text = "text/plain; charset=utf-8";
constexpr std::size_t max_body_bytes = 4096;

constexpr std::string_view json = "application/json";
constexpr std::string_view javascript = "text/javascript; charset=utf-8";

constexpr auto browser_rules = std::to_array<http::Field>({
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Cache-Control", "no-store"},
});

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
  // Instead of the above, for a page that takes time. The work ends when its result is let go.
  std::function<std::shared_ptr<void>(const http::Head&, UsageAnswer)> later;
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

Page state(const Query& query) {
  return {live_state(query.state, query.snapshot, query.loop), json};
}

Page explanation(const Query& query) {
  return {live_explanation(query.snapshot, query.parameters), json};
}

Page usage(const Query& query) {
  return {.later = [&state = query.state, &loop = query.loop, parameters = query.parameters](
                       const http::Head& request, UsageAnswer answer) {
    const bool csv = request.find("accept").value_or("").starts_with("text/csv");
    return report_usage(state, loop, parameters, csv, std::move(answer));
  }};
}

Page flood(const Query& query) {
  const auto& start = query.state.settings.start_flood;
  if (!start) return {.body = "Only the demo can flood itself.\n", .status = 404};
  start();
  return {.status = 202};
}

enum class Access : std::uint8_t {
  admins,
  everyone,
  probes,  // Everyone, by any host name.
};

struct Route {
  std::string_view path;
  Page (*render)(const Query&);
  Access access = Access::admins;
  std::string_view method = "GET";
};

constexpr auto routes = std::to_array<Route>({
    {"/", [](const Query&) { return Page{live_html, "text/html; charset=utf-8"}; },
     Access::everyone},
    {"/live/live.css", [](const Query&) { return Page{live_css, "text/css"}; }, Access::everyone},
    {"/live/live.js", [](const Query&) { return Page{live_js, javascript}; }, Access::everyone},
    {"/live/chart.js", [](const Query&) { return Page{chart_js, javascript}; }, Access::everyone},
    {"/live/state", state},
    {"/live/explain", explanation},
    {"/live/flood", flood, Access::admins, "POST"},
    {"/livez", ok, Access::probes},
    {"/readyz", readiness, Access::probes},
    {"/metrics", metrics, Access::everyone},
    {"/usage", usage},
    {"/debug/api_priority_and_fairness/dump_priority_levels", levels_dump},
    {"/debug/api_priority_and_fairness/dump_queues", queues_dump},
    {"/debug/api_priority_and_fairness/dump_requests", requests_dump},
});

Page not_found() {
  Page page{.body = "No such page. These exist:\n", .status = 404};
  for (const Route& route : routes) page.body.append(route.path).append("\n");
  return page;
}

// Any site can point a name of its own at 127.0.0.1, and its pages can then read the replies.
bool may_be_rebound(const http::Head& request) {
  const std::string_view host = http::host_of(request.authority);
  return !host.empty() && !same_ignoring_case(host, "localhost") && !config::Address::parse(host);
}

// A browser names the page behind every request that could change something.
bool is_from_another_site(const http::Head& request) {
  const auto origin = request.find("origin");
  return origin && !origin->ends_with(std::string{"://"}.append(request.authority));
}

class AdminCall final : public http::Responder {
 public:
  AdminCall(net::Loop& loop, http::StreamPtr stream, const http::Peer& peer, gateway::State& state,
            http::Service& api, bool on_loopback)
      : Responder{loop, std::move(stream), max_body_bytes},
        peer_{peer},
        state_{state},
        api_{api},
        on_loopback_{on_loopback} {}

 private:
  bool screen(http::Head& request) override {
    if (!api::is_api_path(request.target.substr(0, request.target.find('?')))) return true;
    if (const auto refusal = refusal_for_browser(request, Access::admins)) {
      show(*refusal);
    } else {
      pass_to(api_, peer_);
    }
    return false;
  }

  void respond(http::Head& request, std::string_view /*body*/) override {
    const Page page = page_for(request);
    if (!page.later) return show(page);
    work_ = page.later(request, [this](int status, std::string_view type, std::string_view body) {
      answer(status, type, body, browser_rules);
    });
  }

  void show(const Page& page) { answer(page.status, page.content_type, page.body, browser_rules); }

  std::optional<Page> refusal_for_browser(http::Head& request, Access access) const {
    if (access != Access::probes && on_loopback_ && may_be_rebound(request)) {
      return Page{.body = "On loopback, ask for localhost or for an IP address.\n", .status = 403};
    }
    if (is_from_another_site(request)) {
      return Page{.body = "Pages of other sites may not call this listener.\n", .status = 403};
    }
    return std::nullopt;
  }

  void on_abandoned() override { work_.reset(); }

  Page page_for(http::Head& request) {
    const auto snapshot = state_.snapshot();
    std::string_view parameters = request.target;
    const auto* route = std::ranges::find(routes, take_until(parameters, '?'), &Route::path);
    if (route == routes.end()) return not_found();
    if ((request.method == "HEAD" ? "GET" : request.method) != route->method) {
      return {.body = std::string{route->method} + " is the method for this page.\n",
              .status = 405};
    }
    if (const auto refusal = refusal_for_browser(request, route->access)) return *refusal;
    if (route->access == Access::admins && !on_loopback_) {
      const identity::Caller caller = snapshot->identifier.identify(peer_, request);
      if (!is_admin(caller, snapshot->gateway().admin)) {
        return {.body = "This page needs the credentials of a member of admin.groups.\n",
                .status = caller.proof == identity::Proof::none ? 401 : 403};
      }
    }
    return route->render({state_, *snapshot, loop(), parameters});
  }

  const http::Peer& peer_;
  gateway::State& state_;
  http::Service& api_;
  bool on_loopback_;
  std::shared_ptr<void> work_;
};

}  // namespace

http::Stream::Handler& Admin::serve(http::StreamPtr stream, const http::Peer& peer) {
  return *new AdminCall{loop_, std::move(stream), peer, state_, api_, on_loopback_};
}

}  // namespace fairgate::admin
