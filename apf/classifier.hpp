// Finds the FlowSchema, priority level and flow of a request. Immutable, so any thread may use it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "apf/objects.hpp"
#include "apf/request.hpp"

namespace fairgate::apf {

class RuleIndex;

// Positions in the vectors that the Classifier was given.
struct Classification {
  std::size_t schema = 0;
  std::size_t level = 0;
  bool operator==(const Classification&) const = default;
};

// A schema that no request can reach.
struct Shadowed {
  std::size_t schema = 0;
  std::vector<std::size_t> by;  // The earlier schemas that cover it; none if it has no rules.
};

class Classifier {
 public:
  Classifier(std::vector<FlowSchema> schemas, std::vector<PriorityLevel> levels);

  // The first schema that matches, else the one named `catch-all`, else `default`; nothing if
  // those are missing or dangling too. Overwrites `flow` with the flow distinguisher, which is
  // empty unless the level has several queues.
  [[nodiscard]] std::optional<Classification> classify(const Request& request,
                                                       std::string& flow) const;

  [[nodiscard]] const std::vector<FlowSchema>& schemas() const { return schemas_; }
  [[nodiscard]] const std::vector<PriorityLevel>& levels() const { return levels_; }
  // Every schema, dangling ones too, by ascending precedence and then name.
  [[nodiscard]] std::span<const std::size_t> order() const { return order_; }
  // Nothing if the schema is dangling.
  [[nodiscard]] std::optional<std::size_t> level_of(std::size_t schema) const {
    return level_of_[schema];
  }

  // Why the schema does not match, as a phrase such as `no rule for this caller covers the verb
  // "list"`; nothing if it matches. The phrase quotes the request's text as it is.
  [[nodiscard]] std::optional<std::string> why_missed(std::size_t schema,
                                                      const Request& request) const;
  // In matching order. Never wrong, but may overlook a schema that only several rules cover
  // jointly.
  [[nodiscard]] std::vector<Shadowed> shadowed() const;

 private:
  std::vector<FlowSchema> schemas_;
  std::vector<PriorityLevel> levels_;
  std::vector<std::size_t> order_;
  std::vector<std::optional<std::size_t>> level_of_;
  std::optional<std::size_t> fallback_;
  std::shared_ptr<const RuleIndex> index_;
};

// A flow distinguisher without the key bucket that splits an anonymous address into several flows.
[[nodiscard]] std::string_view without_key_bucket(std::string_view flow, const Request& request);

}  // namespace fairgate::apf
