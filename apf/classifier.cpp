#include "apf/classifier.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "apf/rule_index.hpp"

namespace fairgate::apf {
namespace {

constexpr char bucket_mark = '#';

bool has_key_bucket(const Request& request) {
  return !request.key_bucket.empty() && request.anonymous();
}

std::string in_quotes(std::string_view text) { return '"' + std::string{text} + '"'; }

std::string explain(Facet facet, const Request& request) {
  const std::string no_rule = "no rule for this caller ";
  switch (facet) {
    case Facet::subject:
      return "no subject is the user " + in_quotes(request.user) + " or one of its groups";
    case Facet::kind:
      return no_rule + (request.is_resource ? "has resourceRules" : "has nonResourceRules");
    case Facet::verb:
      return no_rule + "covers the verb " + in_quotes(request.verb);
    case Facet::api_group:
      return no_rule + "and verb covers the API group " + in_quotes(request.api_group);
    case Facet::resource: {
      std::string resource{request.resource};
      if (!request.subresource.empty()) resource.append("/").append(request.subresource);
      return no_rule + "and verb covers the resource " + in_quotes(resource);
    }
    case Facet::scope:
      if (request.namespace_name.empty()) return no_rule + "and resource has clusterScope";
      return no_rule + "and resource covers the namespace " + in_quotes(request.namespace_name);
    case Facet::path:
      return no_rule + "and verb covers the path " + in_quotes(request.path);
    case Facet::model:
      return "fairgate/models does not cover the model " + in_quotes(request.model);
    case Facet::header:
      break;
  }
  return "the request has none of the headers in fairgate/headers";
}

}  // namespace

Classifier::Classifier(std::vector<FlowSchema> schemas, std::vector<PriorityLevel> levels)
    : schemas_{std::move(schemas)},
      levels_{std::move(levels)},
      order_(schemas_.size()),
      level_of_(schemas_.size()) {
  std::unordered_map<std::string_view, std::size_t> by_name;
  for (std::size_t level = 0; level < levels_.size(); ++level) by_name[levels_[level].name] = level;

  std::iota(order_.begin(), order_.end(), 0);
  std::stable_sort(order_.begin(), order_.end(), [&](std::size_t a, std::size_t b) {
    return std::tie(schemas_[a].precedence, schemas_[a].name) <
           std::tie(schemas_[b].precedence, schemas_[b].name);
  });

  std::vector<const FlowSchema*> ranked(order_.size());
  for (std::size_t rank = 0; rank < order_.size(); ++rank) {
    const FlowSchema& schema = schemas_[order_[rank]];
    const auto level = by_name.find(schema.level);
    if (level == by_name.end()) continue;
    ranked[rank] = &schema;
    level_of_[order_[rank]] = level->second;
    if (schema.name == "catch-all" || (schema.name == "default" && !fallback_)) {
      fallback_ = order_[rank];
    }
  }
  index_ = std::make_shared<const RuleIndex>(ranked);
}

std::optional<Classification> Classifier::classify(const Request& request,
                                                   std::string& flow) const {
  flow.clear();
  const std::optional<std::size_t> rank = index_->first_match(request);
  const std::optional<std::size_t> schema = rank ? order_[*rank] : fallback_;
  if (!schema) return std::nullopt;

  const Classification found{*schema, *level_of_[*schema]};
  const std::optional<Dimension>& distinguisher = schemas_[found.schema].distinguisher;
  const std::optional<Queuing>& queuing = levels_[found.level].queuing;
  if (distinguisher && queuing && queuing->queues > 1) {
    append_value(*distinguisher, request, flow);
    if (distinguisher->kind == Dimension::Kind::user && has_key_bucket(request)) {
      flow.append(1, bucket_mark).append(request.key_bucket);
    }
  }
  return found;
}

std::optional<std::string> Classifier::why_missed(std::size_t schema,
                                                  const Request& request) const {
  if (!level_of_[schema]) {
    return "its priority level " + in_quotes(schemas_[schema].level) + " does not exist";
  }
  if (schemas_[schema].rules.empty()) return "it has no rules";
  const auto rank = std::find(order_.begin(), order_.end(), schema) - order_.begin();
  const std::optional<Facet> facet = index_->miss(static_cast<std::size_t>(rank), request);
  return facet ? std::optional{explain(*facet, request)} : std::nullopt;
}

std::vector<Shadowed> Classifier::shadowed() const {
  std::vector<Shadowed> found;
  for (std::size_t rank = 0; rank < order_.size(); ++rank) {
    const std::size_t schema = order_[rank];
    if (!level_of_[schema] || schema == fallback_) continue;
    if (std::optional<std::vector<std::size_t>> by = index_->covering(rank)) {
      for (std::size_t& earlier : *by) earlier = order_[earlier];
      found.push_back({schema, std::move(*by)});
    }
  }
  return found;
}

std::string_view without_key_bucket(std::string_view flow, const Request& request) {
  if (!has_key_bucket(request) || !flow.starts_with(anonymous_user)) return flow;
  return flow.substr(0, flow.find(bucket_mark));
}

}  // namespace fairgate::apf
