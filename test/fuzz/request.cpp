// A request's attributes: its path and query, its selectors, its address and an Event's body.
// The input is `METHOD TARGET`, fields that also say who calls, an empty line and a body.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cctype>
#include <filesystem>

#include "config/duration.hpp"
#include "config/text.hpp"
#include "gateway/policy/errors.hpp"
#include "gateway/policy/identity.hpp"
#include "gateway/policy/json_text.hpp"
#include "gateway/policy/kubernetes/selectors.hpp"
#include "gateway/policy/limits/events.hpp"
#include "gateway/policy/policy.hpp"
#include "gateway/policy/url.hpp"
#include "test/fuzz/support.hpp"
#include "test/fuzz/targets.hpp"

namespace fairgate::fuzz {
namespace {

using namespace policy;
using Relation = Requirement::Relation;

// The steps up to a request's classification.
struct Decided {
  Decided(std::string_view method, std::string_view target, const Fields& fields)
      : caller{with_implied_group(
            {.user = std::string{fields["user"]}, .groups = {std::string{fields["group"]}}})} {
    static const Policy policy{mixed_config()};
    call.request = {.user = caller.user,
                    .groups = caller.groups,
                    .address = fields["address"],
                    .headers = &fields};
    routed = policy.route(method, target, fields["host"], fields["model"], call);
    if (!routed.refusal) routed.refusal = routed.backend->protocol->authorize(call);
    if (!routed.refusal) routed.backend->classify(call);
  }

  [[nodiscard]] auto outcome() const {
    const apf::Request& r = call.request;
    return std::tuple{routed.backend,
                      routed.refusal ? routed.refusal->status() : 0,
                      std::array{r.path, r.verb, r.api_group, r.api_version, r.resource,
                                 r.subresource, r.namespace_name, r.name, r.model},
                      call.route,
                      call.hold,
                      call.longest_wait,
                      call.classification,
                      call.flow};
  }

  Identity caller;
  Call call;
  Policy::Routed routed;
};

// The same target with an escape for every letter and digit that is no part of one.
std::string respelt(std::string_view target) {
  std::string text;
  int in_escape = 0;
  for (const char c : target) {
    const bool escapes = in_escape == 0 && std::isalnum(static_cast<unsigned char>(c)) != 0;
    in_escape = c == '%' ? 2 : std::max(0, in_escape - 1);
    text += escapes ? fmt::format("%{:02x}", static_cast<int>(c)) : std::string{c};
  }
  return text;
}

void check_class(const Backend& backend, const Call& call) {
  require(call.classification.has_value() == (call.hold != Hold::never),
          "a call that takes seats is classified");
  if (!call.classification) return;
  const auto order = backend.classifier.order();
  const auto first = std::ranges::find_if(order, [&](std::size_t schema) {
    return !backend.classifier.why_missed(schema, call.request);
  });
  require(first == order.end() || *first == call.classification->schema,
          "the first schema that matches wins");
}

void check_refusal(const Refusal& refusal) {
  const std::string message = nlohmann::json(as_utf8(refusal.message)).dump();
  for (const Dialect dialect :
       {Dialect::kubernetes, Dialect::openai, Dialect::anthropic, Dialect::tgi, Dialect::ollama}) {
    const std::string body = nlohmann::json::parse(error_body(dialect, refusal)).dump();
    require(body.find(message) != std::string::npos, "an error's JSON holds its message");
  }
}

std::string text_of(const Requirement& term) {
  const std::string values = fmt::format("{}", fmt::join(term.values, ","));
  switch (term.relation) {
    case Relation::exists:
      return term.key;
    case Relation::absent:
      return "!" + term.key;
    case Relation::in:
      return term.key + " in (" + values + ")";
    case Relation::not_in:
      return term.key + " notin (" + values + ")";
    default:
      return term.key + (term.relation == Relation::less ? "<" : ">") + values;
  }
}

void check_selectors(std::string_view query) {
  const std::string labels = query_value(query, "labelSelector").value_or("");
  for (const Requirement& term : parse_label_selector(labels).value_or(Selector{})) {
    const Selector again = parse_label_selector(text_of(term)).value();
    require(again.size() == 1 && again[0].key == term.key && again[0].relation == term.relation &&
                again[0].values == term.values,
            "a label selector's term reads back the same");
  }
  const std::string fields = query_value(query, "fieldSelector").value_or("");
  for (const Requirement& term : parse_field_selector(fields).value_or(Selector{})) {
    require(term.matches(&term.values.at(0)) == (term.relation == Relation::in),
            "a field selector's term matches its own value unless it is negated");
  }
}

void check_values(std::string_view query, std::string_view address) {
  if (const auto timeout = config::parse_duration(query_value(query, "timeout").value_or(""))) {
    require(config::parse_duration(config::format_duration(*timeout)) == timeout,
            "a duration reads back the same");
  }
  if (const auto parsed = config::Address::parse(address)) {
    require(config::Address::parse(parsed->text()) == parsed, "an address reads back the same");
    require(config::Cidr::parse(parsed->text()).value().contains(*parsed),
            "an address is a block that contains it");
  }
}

}  // namespace

void request(std::string_view input) {
  std::string_view target = take_until(input, '\n');
  const std::string_view method = take_until(target, ' ');
  const Fields fields{input};
  // Neither HTTP reader passes such a target on.
  if (!target.starts_with('/') || config::has_control(target)) return;

  const Decided decided{method, target, fields};
  const Call& call = decided.call;
  if (percent_decode(call.raw_path)) {
    const std::string other = respelt(target);
    require(Decided{method, other, fields}.outcome() == decided.outcome(),
            "escaping letters and digits changes no decision");
  }
  check_selectors(call.query);
  check_values(call.query, fields["address"]);
  if (decided.routed.refusal) return check_refusal(*decided.routed.refusal);

  check_class(*decided.routed.backend, call);
  if (!decided.routed.backend->is_kubernetes()) {
    require(
        std::filesystem::path{call.request.path}.lexically_normal().native() == call.request.path,
        "a model's server gets only paths that need no resolving");
  } else if (writes_event(call)) {
    const EventFacts facts = read_event(call.request, std::string{input});
    require(facts.name.size() + facts.source_and_object.size() <= input.size(),
            "an Event's facts are parts of its body");
  }
}

}  // namespace fairgate::fuzz
