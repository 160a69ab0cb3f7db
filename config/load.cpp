#include "config/load.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "config/built_in.hpp"
#include "config/coherence.hpp"
#include "config/flow_control.hpp"
#include "config/kinds.hpp"
#include "config/manifests.hpp"

namespace fairgate::config {
namespace {

// The first field that only a kubernetes backend has use for.
std::optional<Field> kubernetes_hint(const Config& config, const Manifests& manifests) {
  if (!manifests.event_limits.empty()) return manifests.event_limits.front();
  for (std::size_t i = 0; i < config.given.schemas.size(); ++i) {
    const std::vector<apf::Rule>& rules = config.given.schemas[i].rules;
    for (std::size_t r = 0; r < rules.size(); ++r) {
      if (rules[r].resource_rules.empty()) continue;
      return manifests.schemas[i]["spec"]["rules"].items()[r]["resourceRules"];
    }
  }
  return std::nullopt;
}

// With several Backends, the flags that name an upstream would not say whose it is.
bool refuse_upstream_flags(const Manifests& manifests, const Context& context) {
  const Options& options = context.options;
  if (manifests.backends.size() < 2) return false;
  const char* flag = !options.upstreams.empty()    ? "--upstream"
                     : !options.kubeconfig.empty() ? "--kubeconfig"
                                                   : nullptr;
  if (flag == nullptr) return false;
  context.flag(flag).error("cannot tell which of several Backends it is for",
                           "state it in the Backend instead");
  return true;
}

// Only front-proxy headers can tell an apiserver whose certificate the gateway verified.
void refuse_client_certificates(const Manifests& manifests, const Backend& backend) {
  if (manifests.gateways.empty()) return;
  for (const Field& listener : manifests.gateways.front()["spec"]["listeners"].items()) {
    const Field authority = listener["tls"]["clientCAFile"];
    if (!authority.present()) continue;
    authority.error("the kubernetes backend " + quote(backend.name) +
                        " has no frontProxy, so its apiserver cannot learn who was verified",
                    "give the Backend credentials.frontProxy with certFile and keyFile");
  }
}

std::vector<Backend> read_backends(const Config& config, const Manifests& manifests,
                                   Context& context) {
  std::vector<Field> objects = manifests.backends;
  // A file that could not be read may have held the Backend.
  if (objects.empty() && manifests.complete) objects.push_back(context.flag(""));
  if (refuse_upstream_flags(manifests, context)) return {};
  const auto hint = kubernetes_hint(config, manifests);
  std::vector<Backend> backends;
  for (const Field& object : objects) {
    Backend& backend = backends.emplace_back(read_backend(object, hint, context));
    if (backend.protocol == Protocol::kubernetes &&
        !object["spec"]["credentials"]["frontProxy"].present()) {
      refuse_client_certificates(manifests, backend);
    }
    ApfObjects effective = effective_objects(
        backend, config.given, context.options.cluster_objects.value_or(ApfObjects{}));
    backend.schemas = std::move(effective.schemas);
    backend.levels = std::move(effective.levels);
  }
  return backends;
}

Config read_config(const Manifests& manifests, Context& context) {
  Config config;
  config.gateway = read_gateway(
      manifests.gateways.empty() ? context.flag("") : manifests.gateways.front(), context);
  for (const Field& object : manifests.schemas) {
    config.given.schemas.push_back(read_flow_schema(object));
    config.origins.push_back({object.file(), object.json_text()});
  }
  for (const Field& object : manifests.levels) {
    config.given.levels.push_back(read_priority_level(object));
    config.origins.push_back({object.file(), object.json_text()});
  }
  for (const Field& object : manifests.rate_limits) {
    config.rate_limits.push_back(read_rate_limit(object, config.gateway));
  }
  for (const Field& object : manifests.event_limits) {
    config.event_limits = read_event_limits(object);
  }
  config.backends = read_backends(config, manifests, context);
  return config;
}

// A flag, or a file that several backends name, is read once for each.
void sort_and_drop_repeats(Diagnostics& diagnostics) {
  std::stable_sort(diagnostics.begin(), diagnostics.end(), [](const auto& a, const auto& b) {
    return std::tie(a.file, a.line) < std::tie(b.file, b.line);
  });
  std::set<std::string> said;
  std::erase_if(diagnostics, [&](const Diagnostic& d) { return !said.insert(render(d)).second; });
}

}  // namespace

Loaded load(const Options& options) {
  Loaded loaded;
  Context context{options, loaded.diagnostics};
  const Manifests manifests = find_manifests(context);
  Config config = read_config(manifests, context);
  if (!has_errors(loaded.diagnostics)) check_coherence(config, manifests);
  sort_and_drop_repeats(loaded.diagnostics);
  loaded.files = context.files.paths();
  if (has_errors(loaded.diagnostics)) return loaded;
  loaded.config = std::move(config);
  if (options.keep_objects) loaded.objects = list_of(manifests);
  return loaded;
}

}  // namespace fairgate::config
