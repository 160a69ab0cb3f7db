#include "config/coherence.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "apf/classifier.hpp"
#include "config/built_in.hpp"

namespace fairgate::config {
namespace {

bool has_protocol(const Config& config, Protocol protocol) {
  return std::any_of(config.backends.begin(), config.backends.end(),
                     [&](const Backend& backend) { return backend.protocol == protocol; });
}

template <typename Object>
Words names_of(const std::vector<Object>& objects) {
  Words names;
  for (const Object& object : objects) names.push_back(object.name);
  return names;
}

// A fault of a schema on one backend.
struct Flaw {
  std::string field;  // Under `spec`.
  std::string problem;
  std::string fix;
};

// On a URL the verb is the method in lower case, so verbs such as `create` never occur.
bool can_match_a_url(const apf::FlowSchema& schema) {
  for (const apf::Rule& rule : schema.rules) {
    for (const apf::NonResourceRule& entry : rule.non_resource_rules) {
      for (const char* verb : {"*", "get", "patch", "delete"}) {
        if (contains(entry.verbs, verb)) return true;
      }
    }
  }
  return false;
}

std::optional<Flaw> own_flaw(const apf::FlowSchema& schema, bool dangling, const Backend& backend) {
  if (dangling) {
    return Flaw{"priorityLevelConfiguration",
                "is dangling and will be skipped: there is no level " + quote(schema.level),
                "add that level, or " + suggest(schema.level, names_of(backend.levels))};
  }
  if (schema.rules.empty()) return Flaw{"rules", "can never match: there are none", "add a rule"};
  if (backend.protocol == Protocol::inference && !can_match_a_url(schema)) {
    return Flaw{"rules", "can never match: an inference request is a POST to a non-resource URL",
                R"(add nonResourceRules with verbs: ["*"])"};
  }
  if (backend.protocol == Protocol::kubernetes && !schema.models.empty()) {
    return Flaw{"rules", "can never match: a Kubernetes request names no model",
                "remove fairgate/models, or add an inference Backend"};
  }
  return std::nullopt;
}

std::map<std::string, Flaw> flaws_on(const Backend& backend) {
  const apf::Classifier classifier{backend.schemas, backend.levels};
  std::map<std::string, Flaw> flaws;
  for (std::size_t i = 0; i < backend.schemas.size(); ++i) {
    if (auto flaw = own_flaw(backend.schemas[i], !classifier.level_of(i), backend)) {
      flaws.emplace(backend.schemas[i].name, std::move(*flaw));
    }
  }
  for (const apf::Shadowed& shadowed : classifier.shadowed()) {
    if (shadowed.by.empty()) continue;
    const apf::FlowSchema& earlier = backend.schemas[shadowed.by.front()];
    flaws.emplace(
        backend.schemas[shadowed.schema].name,
        Flaw{"matchingPrecedence",
             fmt::format("can never match: {}{} takes its requests first", quote(earlier.name),
                         shadowed.by.size() > 1 ? " with others" : ""),
             fmt::format("lower it below {}, or narrow that schema", earlier.precedence)});
  }
  return flaws;
}

// A schema is faulted only if it is of no use on any of its backends.
void check_schemas(const Config& config, const Manifests& manifests) {
  if (config.given.schemas.empty()) return;
  std::vector<std::map<std::string, Flaw>> flaws(config.backends.size());
  std::transform(config.backends.begin(), config.backends.end(), flaws.begin(), flaws_on);
  for (std::size_t i = 0; i < config.given.schemas.size(); ++i) {
    const apf::FlowSchema& schema = config.given.schemas[i];
    const Flaw* flaw = nullptr;
    for (std::size_t b = 0; b < config.backends.size(); ++b) {
      if (!applies_to(schema, config.backends[b])) continue;
      const auto found = flaws[b].find(schema.name);
      flaw = found == flaws[b].end() ? nullptr : &found->second;
      if (flaw == nullptr) break;
    }
    if (flaw != nullptr && !is_mandatory(schema.name)) {
      manifests.schemas[i]["spec"][flaw->field].warn(flaw->problem, flaw->fix);
    }
  }
}

// Requests that no schema matches fall to `catch-all`, else to `default`.
void check_fallback(const Config& config, const Manifests& manifests) {
  const apf::FlowSchema* given = find_named(config.given.schemas, "default");
  if (given == nullptr) return;
  const Field& object =
      manifests.schemas[static_cast<std::size_t>(given - config.given.schemas.data())];
  for (const Backend& backend : config.backends) {
    const apf::FlowSchema* last = find_named(backend.schemas, "catch-all");
    if (last != nullptr && find_named(backend.levels, last->level) != nullptr) continue;
    if (!applies_to(*given, backend) || find_named(backend.levels, given->level) != nullptr)
      continue;
    return object["spec"]["priorityLevelConfiguration"]["name"].error(
        "this schema takes whatever no other does, so its level must exist",
        suggest(given->level, names_of(backend.levels)));
  }
}

void check_names(const Field& field, const std::vector<std::string>& names, std::string_view what,
                 const Words& known) {
  for (const std::string& name : names) {
    if (contains(known, name)) continue;
    field.warn(fmt::format("there is no {} {}", what, quote(name)), suggest(name, known));
  }
}

// What an apiserver's upkeep of its built-in objects would do to this one.
void check_upkeep(const Field& object, bool built_in) {
  const Field annotation = object["metadata"]["annotations"][auto_update_annotation];
  const std::optional<bool> on = auto_update(annotation.text());
  const Field generation = object["metadata"]["generation"];
  const bool edited = generation.present() && generation.json_text() != "1";
  const char* fix = R"(set the annotation to "false" before applying the object to a cluster)";
  if (!built_in && on.value_or(false)) {
    annotation.warn("the object is used here, but an apiserver would delete it", fix);
  } else if (built_in && on.value_or(!edited)) {
    annotation.warn("the object is used here, but an apiserver would restore the built-in one",
                    fix);
  }
}

template <typename Object>
void check_upkeep(const std::vector<Object>& given, const std::vector<Field>& objects,
                  const std::vector<Object>& built_in) {
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Object* original = find_named(built_in, given[i].name);
    if (original != nullptr) {
      Object same = given[i];
      same.uid = original->uid;
      if (same == *original || is_mandatory(same.name)) continue;
    }
    check_upkeep(objects[i], original != nullptr);
  }
}

void check_backends(const Config& config, const Manifests& manifests) {
  const Backend* takes_all = nullptr;
  for (std::size_t i = 0; i < manifests.backends.size(); ++i) {
    const Backend& backend = config.backends[i];
    const Field spec = manifests.backends[i]["spec"];
    if (takes_all != nullptr) {
      spec["match"].warn("can never match: " + quote(takes_all->name) + " takes every request",
                         "move this Backend before that one, or give that one a match");
    } else if (backend.match == BackendMatch{}) {
      takes_all = &backend;
    }
    if (backend.seats.kind == Seats::Kind::total && backend.seats.count < config.gateway.replicas) {
      spec["seats"].warn("are fewer than the replicas that share them", "raise seats");
    }
  }
}

void check_rate_limits(const Config& config, const Manifests& manifests) {
  const Words backends = names_of(config.backends);
  Words levels;
  for (const Backend& backend : config.backends) {
    for (const apf::PriorityLevel& level : backend.levels) {
      if (!contains(levels, level.name)) levels.push_back(level.name);
    }
  }
  for (std::size_t i = 0; i < config.rate_limits.size(); ++i) {
    const RateLimit& limit = config.rate_limits[i];
    const Field spec = manifests.rate_limits[i]["spec"];
    const auto check_match = [&](const Field& field, const RequestMatch& match) {
      check_names(field["backends"], match.backends, "Backend", backends);
      check_names(field["priorityLevels"], match.priority_levels, "level", levels);
    };
    check_match(spec["match"], limit.match);
    if (limit.except) check_match(spec["except"], *limit.except);
    const bool counts_tokens = limit.tokens || limit.max_input_tokens || limit.max_output_tokens ||
                               (limit.quota && limit.quota->tokens);
    if (counts_tokens && !has_protocol(config, Protocol::inference)) {
      spec.warn("counts tokens, but no backend is for inference", "limit requests instead");
    }
  }
}

}  // namespace

void check_coherence(const Config& config, const Manifests& manifests) {
  check_backends(config, manifests);
  check_rate_limits(config, manifests);
  check_schemas(config, manifests);
  check_fallback(config, manifests);
  const Words backends = names_of(config.backends);
  for (std::size_t i = 0; i < config.given.schemas.size(); ++i) {
    check_names(manifests.schemas[i]["metadata"]["annotations"]["fairgate/backends"],
                config.given.schemas[i].backends, "Backend", backends);
  }
  if (has_protocol(config, Protocol::kubernetes)) {
    const ApfObjects& built_in = built_in_objects(Protocol::kubernetes);
    check_upkeep(config.given.schemas, manifests.schemas, built_in.schemas);
    check_upkeep(config.given.levels, manifests.levels, built_in.levels);
  } else if (!config.event_limits.empty()) {
    manifests.event_limits.front().warn("has no effect: no backend is for kubernetes",
                                        "remove it, or state protocol: kubernetes");
  }
}

}  // namespace fairgate::config
