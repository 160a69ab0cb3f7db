// The rules of many FlowSchemas, arranged so that a request meets only the few that may match it.
//
// Every name, prefix and header value that a rule mentions becomes a numbered term of one facet. A
// rule becomes clauses, one for each resource or non-resource rule; a clause matches if, in every
// facet that it constrains, it shares a term with the request. The clauses are then split by facet
// into a decision tree. Immutable once built.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "apf/objects.hpp"
#include "apf/request.hpp"

namespace fairgate::apf {

// In the order in which a miss is explained.
enum class Facet : std::uint8_t {
  subject,
  kind,
  verb,
  api_group,
  resource,
  scope,
  path,
  model,
  header,
};

// Schemas are known by rank: their position in the list that the index was built from.
class RuleIndex {
 public:
  // A null entry matches nothing.
  explicit RuleIndex(std::span<const FlowSchema* const> schemas);

  [[nodiscard]] std::optional<std::size_t> first_match(const Request& request) const;
  // Where the schema's nearest clause fails; nothing if one matches.
  [[nodiscard]] std::optional<Facet> miss(std::size_t rank, const Request& request) const;
  // Earlier schemas that between them match all that this one does; nothing if none are found.
  [[nodiscard]] std::optional<std::vector<std::size_t>> covering(std::size_t rank) const;

 private:
  static constexpr std::size_t facet_count = static_cast<std::size_t>(Facet::header) + 1;
  using Term = std::uint32_t;
  using Terms = std::vector<Term>;
  using Positions = std::vector<std::uint32_t>;  // In `clauses_`, ascending.

  class Facts;

  struct TextHash {
    using is_avalanching = void;
    std::size_t operator()(std::string_view text) const noexcept;
  };

  // The terms of one text field.
  struct Dictionary {
    boost::unordered_flat_map<std::string_view, Term, TextHash> exact;
    boost::unordered_flat_map<std::string_view, Term, TextHash> prefixes;
    std::vector<std::size_t> prefix_lengths;  // Ascending.

    void add_exact(std::string_view text, Terms& terms) const;
    void add_prefixes(std::string_view text, Terms& terms) const;
    void add_all(std::string_view text, Terms& terms) const;
  };

  struct Meaning {
    const Dictionary* dictionary = nullptr;
    std::string text;
  };

  struct Clause {
    std::size_t rank = 0;
    std::array<const Terms*, facet_count> any_of{};  // Sorted; null leaves the facet open.

    [[nodiscard]] std::optional<std::size_t> failing_facet(Facts& facts) const;
  };

  // A leaf has clauses; any other node has children by term, and one for the clauses left open.
  struct Node {
    Positions clauses;
    std::size_t facet = 0;
    boost::unordered_flat_map<Term, const Node*> by_term;
    const Node* open = nullptr;
  };

  Term term(Dictionary& dictionary, std::string_view text, bool is_prefix = false);
  const Terms* keep(Terms terms);
  const Terms* names(Dictionary& dictionary, const std::vector<std::string>& list);
  const Terms* subjects(const Rule& rule);
  const Terms* scopes(const ResourceRule& rule);
  const Terms* paths(const NonResourceRule& rule);
  const Terms* models(const FlowSchema& schema);
  const Terms* headers(const FlowSchema& schema);
  void add_clauses(std::size_t rank, const FlowSchema& schema);

  const Node* grow(Positions clauses, double budget, unsigned used_facets);
  [[nodiscard]] std::optional<std::size_t> best_facet(const Positions& clauses, double budget,
                                                      unsigned used_facets) const;

  void add_terms(Facet facet, const Request& request, Terms& terms) const;
  [[nodiscard]] std::span<const Clause> clauses_of(std::size_t rank) const;
  void search(const Node& node, auto& facts, std::size_t& best, const auto& accept) const;
  void add_implied(Term term, Terms& terms) const;
  [[nodiscard]] bool covers(const Clause& wide, const Clause& narrow) const;

  std::deque<Meaning> meanings_;  // By term.
  std::deque<Terms> term_sets_;
  Dictionary users_, groups_, verbs_, api_groups_, resources_, namespaces_, paths_, models_;
  std::unordered_map<std::string, Dictionary> headers_;  // By field name.
  std::vector<Clause> clauses_;                          // By rank.
  std::deque<Node> nodes_;
  const Node* root_ = nullptr;
};

}  // namespace fairgate::apf
