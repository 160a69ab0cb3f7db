#include "gateway/policy/policy.hpp"

#include <algorithm>

#include "gateway/policy/inference/routes.hpp"
#include "gateway/policy/limits/match.hpp"
#include "gateway/policy/text.hpp"
#include "gateway/policy/url.hpp"

namespace fairgate::policy {
namespace {

bool any_or_none(const std::vector<std::string>& entries, auto&& matches) {
  return entries.empty() || std::ranges::any_of(entries, matches);
}

bool serves(const config::BackendMatch& match, std::string_view host) {
  return any_or_none(match.hosts, [&](auto& name) { return same_ignoring_case(name, host); });
}

bool serves(const config::BackendMatch& match, std::string_view host, std::string_view path) {
  return serves(match, host) && any_or_none(match.path_prefixes, [&](auto& start) {
           return has_path_prefix(path, start);
         });
}

}  // namespace

bool read_request_line(std::string_view method, std::string_view target, Call& call) {
  call.request.method = method;
  call.repeatable = method == "GET" || method == "HEAD";
  call.derived_text = method;
  std::ranges::transform(call.derived_text, call.derived_text.begin(), to_lower);
  call.request.verb = call.derived_text;

  call.request.path = call.raw_path = take_until(target, '?');
  call.query = target;
  if (call.raw_path.find('%') == std::string_view::npos) return true;
  auto decoded = percent_decode(call.raw_path);
  if (decoded) call.request.path = call.decoded_path = std::move(*decoded);
  return decoded.has_value();
}

bool Backend::serves_model(std::string_view model) const {
  return any_or_none(settings.match.models,
                     [model](auto& pattern) { return apf::matches_pattern(pattern, model); });
}

void Backend::classify(Call& call) const {
  if (settings.max_in_flight || call.hold == Hold::never) return;
  call.classification = classifier.classify(call.request, call.flow);
}

Duration Backend::wait_limit(const Call& call) const {
  return std::min(level_of(call).max_queue_wait.value_or(settings.max_queue_wait),
                  call.longest_wait.value_or(Duration::max()));
}

Policy::Policy(config::Config config) : config_{std::move(config)} {
  for (const config::Backend& settings : config_.backends) {
    const bool kubernetes = settings.protocol == config::Protocol::kubernetes;
    if (!kubernetes) largest_body_ = std::max(largest_body_, settings.max_body_bytes);
    backends_.push_back({backends_.size(), settings,
                         kubernetes ? kubernetes_protocol() : inference_protocol(config_, settings),
                         apf::Classifier{settings.schemas, settings.levels},
                         has_token_limit(config_, settings)});
  }
}

// A request that names no model goes to a backend for certain models only if no other matches.
const Backend* Policy::find_by_head(std::string_view host, std::string_view path) const {
  const Backend* last_resort = nullptr;
  for (const Backend& backend : backends_) {
    if (!serves(backend.settings.match, host, path)) continue;
    if (backend.settings.match.models.empty()) return &backend;
    if (last_resort != nullptr) continue;
    const Route* route = find_route(path);
    if (route != nullptr && route->kind != Route::Kind::plain) return &backend;
    last_resort = &backend;
  }
  return last_resort;
}

Policy::Routed Policy::route(std::string_view method, std::string_view target,
                             std::string_view host, Call& call) const {
  const bool decoded = read_request_line(method, target, call);
  const Backend* backend = find_by_head(host, call.request.path);
  call.dialect = backend != nullptr ? backend->protocol->dialect() : dialect();

  if (!decoded) {
    return {backend, Refusal{Reason::bad_request,
                             "The path has a broken percent escape. Write a percent sign as %25."}};
  }
  if (backend == nullptr) {
    return {nullptr, Refusal{Reason::no_route, "No Backend matches this host and path."}};
  }
  Verdict refusal = backend->protocol->read_head(call);
  if (!refusal && call.route != nullptr && call.route->kind == Route::Kind::model_path) {
    return route_by_model(host, call);
  }
  return {backend, std::move(refusal)};
}

Policy::Routed Policy::route_by_model(std::string_view host, const Call& call) const {
  const std::string_view model = call.request.model;
  for (const Backend& backend : backends_) {
    if (!backend.is_kubernetes() && serves(backend.settings.match, host, call.request.path) &&
        backend.serves_model(model)) {
      return {&backend};
    }
  }
  const std::string problem = model.empty()
                                  ? "The request names no model."
                                  : "No Backend serves the model '" + std::string{model} + "'.";
  return {nullptr, Refusal{Reason::no_route, problem + " Name one that GET /v1/models lists."}};
}

Policy::Routed Policy::route(std::string_view method, std::string_view target,
                             std::string_view host, std::string_view model, Call& call) const {
  call.request.model = model;
  Routed routed = route(method, target, host, call);
  return !routed.refusal && body_names_model(call) ? route_by_model(host, call) : routed;
}

std::vector<const Backend*> Policy::model_backends(std::string_view host) const {
  std::vector<const Backend*> found;
  for (const Backend& backend : backends_) {
    if (!backend.is_kubernetes() && serves(backend.settings.match, host)) found.push_back(&backend);
  }
  return found;
}

std::size_t Policy::max_body_bytes(const Backend& backend, const Call& call) const {
  const bool settled = backend.settings.match.models.empty() || !body_names_model(call);
  return settled ? backend.settings.max_body_bytes : largest_body_;
}

}  // namespace fairgate::policy
