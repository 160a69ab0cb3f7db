#include "apf/rule_index.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <utility>

namespace fairgate::apf {
namespace {

// The terms that stand for no text.
enum : std::uint32_t { is_resource, is_non_resource, in_a_namespace, first_text_term };

constexpr std::size_t leaf_size = 4;
// A clause with several terms in a facet goes down several branches. The tree's leaves hold at most
// this many clauses for each term that the clauses mention; past that, they stay long instead.
constexpr double copies_per_term = 8;

constexpr std::size_t at(Facet facet) { return static_cast<std::size_t>(facet); }

template <class Terms>
bool intersect(const Terms& sorted, const Terms& few) {
  return std::any_of(few.begin(), few.end(), [&](auto term) {
    return std::binary_search(sorted.begin(), sorted.end(), term);
  });
}

template <class List>
void sort_unique(List& list) {
  std::sort(list.begin(), list.end());
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

}  // namespace

RuleIndex::RuleIndex(std::span<const FlowSchema* const> schemas) : meanings_(first_text_term) {
  for (std::size_t rank = 0; rank < schemas.size(); ++rank) {
    if (schemas[rank] != nullptr) add_clauses(rank, *schemas[rank]);
  }
  Positions all;
  double mentions = 0;
  for (const Clause& clause : clauses_) {
    all.push_back(static_cast<std::uint32_t>(all.size()));
    for (const Terms* terms : clause.any_of) {
      if (terms != nullptr) mentions += static_cast<double>(terms->size());
    }
  }
  root_ = grow(std::move(all), mentions * copies_per_term, 0);
}

// From schemas to clauses.

RuleIndex::Term RuleIndex::term(Dictionary& dictionary, std::string_view text, bool is_prefix) {
  auto& known = is_prefix ? dictionary.prefixes : dictionary.exact;
  if (const auto found = known.find(text); found != known.end()) return found->second;
  if (is_prefix) {
    dictionary.prefix_lengths.push_back(text.size());
    sort_unique(dictionary.prefix_lengths);
  }
  const auto fresh = static_cast<Term>(meanings_.size());
  meanings_.push_back({&dictionary, std::string{text}});
  return known[meanings_.back().text] = fresh;
}

const RuleIndex::Terms* RuleIndex::keep(Terms terms) {
  sort_unique(terms);
  return &term_sets_.emplace_back(std::move(terms));
}

const RuleIndex::Terms* RuleIndex::names(Dictionary& dictionary,
                                         const std::vector<std::string>& list) {
  Terms terms;
  for (const std::string& name : list) {
    if (name == "*") return nullptr;
    terms.push_back(term(dictionary, name));
  }
  return keep(std::move(terms));
}

const RuleIndex::Terms* RuleIndex::subjects(const Rule& rule) {
  Terms terms;
  for (const Subject& subject : rule.subjects) {
    const bool any = subject.name == "*";
    if (subject.kind == Subject::Kind::service_account) {
      const std::string prefix = "system:serviceaccount:" + subject.namespace_name + ":";
      terms.push_back(term(users_, any ? prefix : prefix + subject.name, any));
    } else if (any) {
      return nullptr;
    } else {
      terms.push_back(term(subject.kind == Subject::Kind::user ? users_ : groups_, subject.name));
    }
  }
  return keep(std::move(terms));
}

const RuleIndex::Terms* RuleIndex::scopes(const ResourceRule& rule) {
  const Terms* named = names(namespaces_, rule.namespaces);
  if (named == nullptr && rule.cluster_scope) return nullptr;
  Terms terms = named != nullptr ? *named : Terms{in_a_namespace};
  if (rule.cluster_scope) terms.push_back(term(namespaces_, ""));
  return keep(std::move(terms));
}

// A URL covers itself and whatever lies below it.
const RuleIndex::Terms* RuleIndex::paths(const NonResourceRule& rule) {
  Terms terms;
  for (std::string url : rule.urls) {
    if (url == "*") return nullptr;
    if (url.ends_with("/*")) url.pop_back();
    if (!url.ends_with('/')) {
      terms.push_back(term(paths_, url));
      url += '/';
    }
    terms.push_back(term(paths_, url, true));
  }
  return keep(std::move(terms));
}

const RuleIndex::Terms* RuleIndex::models(const FlowSchema& schema) {
  Terms terms;
  for (std::string_view pattern : schema.models) {
    if (pattern == "*") return nullptr;
    const bool is_prefix = pattern.ends_with('*');
    if (is_prefix) pattern.remove_suffix(1);
    terms.push_back(term(models_, pattern, is_prefix));
  }
  return terms.empty() ? nullptr : keep(std::move(terms));
}

const RuleIndex::Terms* RuleIndex::headers(const FlowSchema& schema) {
  Terms terms;
  terms.reserve(schema.headers.size());
  for (const HeaderMatch& header : schema.headers) {
    terms.push_back(term(headers_[header.name], header.value));
  }
  return terms.empty() ? nullptr : keep(std::move(terms));
}

void RuleIndex::add_clauses(std::size_t rank, const FlowSchema& schema) {
  Clause common{rank};
  common.any_of[at(Facet::model)] = models(schema);
  common.any_of[at(Facet::header)] = headers(schema);
  for (const Rule& rule : schema.rules) {
    common.any_of[at(Facet::subject)] = subjects(rule);
    for (const ResourceRule& resource : rule.resource_rules) {
      auto& any_of = clauses_.emplace_back(common).any_of;
      any_of[at(Facet::kind)] = keep({is_resource});
      any_of[at(Facet::verb)] = names(verbs_, resource.verbs);
      any_of[at(Facet::api_group)] = names(api_groups_, resource.api_groups);
      any_of[at(Facet::resource)] = names(resources_, resource.resources);
      any_of[at(Facet::scope)] = scopes(resource);
    }
    for (const NonResourceRule& other : rule.non_resource_rules) {
      auto& any_of = clauses_.emplace_back(common).any_of;
      any_of[at(Facet::kind)] = keep({is_non_resource});
      any_of[at(Facet::verb)] = names(verbs_, other.verbs);
      any_of[at(Facet::path)] = paths(other);
    }
  }
}

// From clauses to a tree.

const RuleIndex::Node* RuleIndex::grow(Positions clauses, double budget, unsigned used_facets) {
  Node& node = nodes_.emplace_back();
  const std::optional<std::size_t> facet = best_facet(clauses, budget, used_facets);
  if (!facet) {
    node.clauses = std::move(clauses);
    return &node;
  }

  Positions open;
  std::unordered_map<Term, Positions> by_term;
  std::size_t copies = 0;
  for (const std::uint32_t clause : clauses) {
    const Terms* terms = clauses_[clause].any_of[*facet];
    copies += terms != nullptr ? terms->size() : 1;
    if (terms == nullptr) {
      open.push_back(clause);
    } else {
      for (const Term key : *terms) by_term[key].push_back(clause);
    }
  }
  const auto branch = [&](Positions& part) {
    const double share = budget * static_cast<double>(part.size()) / static_cast<double>(copies);
    return grow(std::move(part), share, used_facets | 1U << *facet);
  };
  node.facet = *facet;
  for (auto& [key, part] : by_term) node.by_term[key] = branch(part);
  node.open = branch(open);
  return &node;
}

// The facet that leaves a request the fewest clauses to look at, if any is worth splitting on.
std::optional<std::size_t> RuleIndex::best_facet(const Positions& clauses, double budget,
                                                 unsigned used_facets) const {
  if (clauses.size() <= leaf_size) return std::nullopt;
  std::optional<std::size_t> best;
  const auto all = static_cast<double>(clauses.size());
  double fewest = all;
  for (std::size_t facet = 0; facet < facet_count; ++facet) {
    if ((used_facets >> facet & 1U) != 0) continue;
    std::unordered_map<Term, double> sharing;
    double open = 0;
    double copies = 0;
    for (const std::uint32_t clause : clauses) {
      const Terms* terms = clauses_[clause].any_of[facet];
      open += terms == nullptr ? 1 : 0;
      copies += terms == nullptr ? 1 : static_cast<double>(terms->size());
      if (copies > budget) break;
      if (terms == nullptr) continue;
      for (const Term key : *terms) ++sharing[key];
    }
    if (copies > budget || sharing.empty()) continue;
    double squares = 0;
    for (const auto& [key, count] : sharing) squares += count * count;
    // The size of the branch in which a typical copy lands.
    const double left = (squares + open * open) / copies;
    if (left < fewest) {
      fewest = left;
      best = facet;
    }
  }
  return best;
}

// Matching.

std::size_t RuleIndex::TextHash::operator()(std::string_view text) const noexcept {
  return XXH3_64bits(text.data(), text.size());
}

void RuleIndex::Dictionary::add_exact(std::string_view text, Terms& terms) const {
  if (exact.empty()) return;
  if (const auto found = exact.find(text); found != exact.end()) terms.push_back(found->second);
}

void RuleIndex::Dictionary::add_prefixes(std::string_view text, Terms& terms) const {
  for (const std::size_t length : prefix_lengths) {
    if (length > text.size()) return;
    const auto found = prefixes.find(text.substr(0, length));
    if (found != prefixes.end()) terms.push_back(found->second);
  }
}

void RuleIndex::Dictionary::add_all(std::string_view text, Terms& terms) const {
  add_exact(text, terms);
  add_prefixes(text, terms);
}

void RuleIndex::add_terms(Facet facet, const Request& request, Terms& terms) const {
  switch (facet) {
    case Facet::subject:
      users_.add_all(request.user, terms);
      for (const std::string& group : request.groups) groups_.add_exact(group, terms);
      return sort_unique(terms);
    case Facet::kind:
      return terms.push_back(request.is_resource ? is_resource : is_non_resource);
    case Facet::verb:
      return verbs_.add_exact(request.verb, terms);
    case Facet::api_group:
      return api_groups_.add_exact(request.api_group, terms);
    case Facet::resource:
      if (request.subresource.empty()) return resources_.add_exact(request.resource, terms);
      return resources_.add_exact(
          std::string{request.resource}.append("/").append(request.subresource), terms);
    case Facet::scope:
      if (!request.namespace_name.empty()) terms.push_back(in_a_namespace);
      return namespaces_.add_exact(request.namespace_name, terms);
    case Facet::path:
      return paths_.add_all(request.path, terms);
    case Facet::model:
      return models_.add_all(request.model, terms);
    case Facet::header:
      for (const auto& [name, values] : headers_) {
        if (const auto value = request.header(name)) values.add_exact(*value, terms);
      }
  }
}

// The terms that are true of one request. A facet's are looked up when a clause first asks for
// them, into lists of the thread's own, so a thread has one Facts at a time.
class RuleIndex::Facts {
 public:
  Facts(const RuleIndex& index, const Request& request) : index_{index}, request_{request} {}

  const Terms& operator[](std::size_t facet) {
    if (!std::exchange(known_[facet], true)) {
      terms_[facet].clear();
      index_.add_terms(static_cast<Facet>(facet), request_, terms_[facet]);
    }
    return terms_[facet];
  }

 private:
  static std::array<Terms, facet_count>& thread_lists() {
    thread_local std::array<Terms, facet_count> lists;
    return lists;
  }

  const RuleIndex& index_;
  const Request& request_;
  std::array<Terms, facet_count>& terms_ = thread_lists();
  std::array<bool, facet_count> known_{};
};

std::optional<std::size_t> RuleIndex::Clause::failing_facet(Facts& facts) const {
  for (std::size_t facet = 0; facet < facet_count; ++facet) {
    if (any_of[facet] != nullptr && !intersect(*any_of[facet], facts[facet])) return facet;
  }
  return std::nullopt;
}

// Lowers `best` to the position of the first clause that the facts lead to and that is accepted.
void RuleIndex::search(const Node& node, auto& facts, std::size_t& best, const auto& accept) const {
  for (const std::uint32_t clause : node.clauses) {
    if (clause >= best) return;
    if (accept(clauses_[clause])) best = clause;
  }
  if (node.open == nullptr) return;
  for (const Term fact : facts[node.facet]) {
    const auto child = node.by_term.find(fact);
    if (child != node.by_term.end()) search(*child->second, facts, best, accept);
  }
  search(*node.open, facts, best, accept);
}

std::optional<std::size_t> RuleIndex::first_match(const Request& request) const {
  Facts facts{*this, request};
  std::size_t best = clauses_.size();
  search(*root_, facts, best, [&](const Clause& clause) { return !clause.failing_facet(facts); });
  return best < clauses_.size() ? std::optional{clauses_[best].rank} : std::nullopt;
}

// Explaining.

std::span<const RuleIndex::Clause> RuleIndex::clauses_of(std::size_t rank) const {
  const auto [first, last] =
      std::equal_range(clauses_.begin(), clauses_.end(), Clause{rank},
                       [](const Clause& a, const Clause& b) { return a.rank < b.rank; });
  return {first, last};
}

std::optional<Facet> RuleIndex::miss(std::size_t rank, const Request& request) const {
  Facts facts{*this, request};
  std::size_t furthest = 0;
  for (const Clause& clause : clauses_of(rank)) {
    const std::optional<std::size_t> facet = clause.failing_facet(facts);
    if (!facet) return std::nullopt;
    furthest = std::max(furthest, *facet);
  }
  return static_cast<Facet>(furthest);
}

// Adds the terms that are true of every request of which this one is true.
void RuleIndex::add_implied(Term term, Terms& terms) const {
  terms.push_back(term);
  const Meaning& meaning = meanings_[term];
  if (meaning.dictionary != nullptr) meaning.dictionary->add_prefixes(meaning.text, terms);
  if (meaning.dictionary == &namespaces_ && !meaning.text.empty()) terms.push_back(in_a_namespace);
}

bool RuleIndex::covers(const Clause& wide, const Clause& narrow) const {
  Terms implied;
  for (std::size_t facet = 0; facet < facet_count; ++facet) {
    if (wide.any_of[facet] == nullptr) continue;
    if (narrow.any_of[facet] == nullptr) return false;
    for (const Term term : *narrow.any_of[facet]) {
      implied.clear();
      add_implied(term, implied);
      if (!intersect(*wide.any_of[facet], implied)) return false;
    }
  }
  return true;
}

// A clause that covers another matches any one request of the other's, so the tree finds it.
std::optional<std::vector<std::size_t>> RuleIndex::covering(std::size_t rank) const {
  const std::span<const Clause> own = clauses_of(rank);
  std::vector<std::size_t> ranks;
  for (const Clause& narrow : own) {
    std::array<Terms, facet_count> example;
    for (std::size_t facet = 0; facet < facet_count; ++facet) {
      const Terms* terms = narrow.any_of[facet];
      if (terms != nullptr && !terms->empty()) add_implied(terms->front(), example[facet]);
    }
    auto best = static_cast<std::size_t>(own.data() - clauses_.data());
    search(*root_, example, best, [&](const Clause& wide) { return covers(wide, narrow); });
    if (clauses_[best].rank == rank) return std::nullopt;
    ranks.push_back(clauses_[best].rank);
  }
  sort_unique(ranks);
  return ranks;
}

}  // namespace fairgate::apf
