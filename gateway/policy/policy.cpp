#include "gateway/policy/policy.hpp"

#include <algorithm>

#include "gateway/policy/text.hpp"
#include "gateway/policy/url.hpp"

namespace fairgate::policy {
namespace {

bool any_or_none(const std::vector<std::string>& entries, auto&& matches) {
  return entries.empty() || std::ranges::any_of(entries, matches);
}

bool serves(const config::BackendMatch& match, std::string_view host, std::string_view path) {
  return any_or_none(match.hosts, [&](auto& name) { return same_ignoring_case(name, host); }) &&
         any_or_none(match.path_prefixes,
                     [&](auto& start) { return has_path_prefix(path, start); });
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
    backends_.push_back({backends_.size(), settings,
                         kubernetes ? kubernetes_protocol() : inference_protocol(config_, settings),
                         apf::Classifier{settings.schemas, settings.levels}});
  }
}

Policy::Routed Policy::route(std::string_view method, std::string_view target,
                             std::string_view host, Call& call) const {
  const bool decoded = read_request_line(method, target, call);
  const auto found = std::ranges::find_if(backends_, [&](const Backend& backend) {
    return serves(backend.settings.match, host, call.request.path);
  });
  const Backend* backend = found != backends_.end() ? &*found : nullptr;
  call.dialect = backend != nullptr ? backend->protocol->dialect() : dialect();

  if (!decoded) {
    return {backend, Refusal{Reason::bad_request,
                             "The path has a broken percent escape. Write a percent sign as %25."}};
  }
  if (backend == nullptr) {
    return {nullptr, Refusal{Reason::no_route, "No Backend matches this host and path."}};
  }
  return {backend, backend->protocol->read_head(call)};
}

}  // namespace fairgate::policy
