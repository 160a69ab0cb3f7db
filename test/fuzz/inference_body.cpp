// The body of an inference request, and what the gateway makes of it, against nlohmann_json.
// The input is a path, fields with an optional `cap`, an empty line and a body.
#include <nlohmann/json.hpp>

#include "config/text.hpp"
#include "gateway/policy/inference/request.hpp"
#include "test/fuzz/support.hpp"
#include "test/fuzz/targets.hpp"

namespace fairgate::fuzz {
namespace {

using namespace policy;
using nlohmann::json;
using Cap = std::optional<std::int64_t>;

json parse(std::string_view text) { return json::parse(text, nullptr, false); }

// The gateway leaves the escapes in a prompt for the engine to judge.
std::string without_escapes(std::string text) {
  for (auto at = text.find('\\'); at != std::string::npos; at = text.find('\\', at)) {
    text[at] = '_';
    if (text[at + 1] == '"' || text[at + 1] == '\\') text[at + 1] = '_';
  }
  return text;
}

std::vector<std::string> spellings_of(const OutputBound& bound) {
  if (bound.holder != Key::root) return {std::string{name_of(bound.key)}};
  return {"max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"};
}

// The objects in which an engine looks for the bound.
std::vector<json*> holders_of(const OutputBound& bound, json& body) {
  if (bound.holder == Key::root) return {&body};
  json& holder = body[std::string{name_of(bound.holder)}];
  if (holder.is_null()) holder = json::object();
  if (holder.is_object()) return {&holder};
  std::vector<json*> holders;
  for (json& item : holder) holders.push_back(&item);
  return holders;
}

// What is left of a body without the members that the gateway may change.
json untouchable(json body, const Route& route, bool capped) {
  body.erase("priority");
  if (route.usage_on_request && body["stream"] == true) {
    body["stream_options"]["include_usage"] = true;
  }
  if (!route.bound || !capped) return body;
  for (json* holder : holders_of(*route.bound, body)) {
    for (const std::string& name : spellings_of(*route.bound)) holder->erase(name);
  }
  return body;
}

void check_bounds(json sent, const OutputBound& bound, Cap cap, const Prepared& prepared) {
  if (cap) require(prepared.output && prepared.output <= cap, "no more than the cap is reserved");
  if (!prepared.output) return;
  for (json* holder : holders_of(bound, sent)) {
    require(!cap || (*holder)[std::string{name_of(bound.key)}].is_number(),
            "a capped body has the spelling that every engine reads");
    for (const std::string& name : spellings_of(bound)) {
      const json& value = (*holder)[name];
      require(value.is_null() || (value >= (cap ? 1 : 0) && value <= *prepared.output),
              "no spelling of the bound allows more than is reserved");
    }
  }
}

void check_meaning(json given, json sent, const Route& route, Cap cap, const Prepared& prepared) {
  require(!sent.contains("priority"), "no priority is sent");
  require(untouchable(given, route, cap.has_value()) == untouchable(sent, route, cap.has_value()),
          "the rest of the body means the same");
  if (route.bound) check_bounds(sent, *route.bound, cap, prepared);
  const bool needs_usage = route.usage_on_request && given["stream"] == true;
  const auto asks = [](json& body) { return body["stream_options"]["include_usage"] == true; };
  require(!needs_usage || asks(sent), "a stream is asked for its usage");
  require(prepared.hides_usage == (needs_usage && !asks(given)),
          "only usage that the caller did not ask for is hidden");
}

void check_second_pass(Call& call, const std::string& sent, Cap cap, const Prepared& prepared) {
  std::string body = sent;
  Outline outline;
  require(!read_request(call, body, outline), "a prepared body is accepted");
  const Prepared again = prepare_request(*call.route, outline, cap, body);
  require(body == sent && again.output == prepared.output && again.sequences == prepared.sequences,
          "preparing a body again changes nothing");
  if (!prepared.own_bound) return;
  lift_bound(*call.route, outline, body);
  require(!outline_json(body, outline), "a body whose bound was lifted is accepted");
}

}  // namespace

void inference_body(std::string_view input) {
  Call call;
  call.route = find_route(take_until(input, '\n'));
  const Fields fields{input};
  call.request.headers = &fields;
  Cap cap = config::to_number<std::int64_t>(fields["cap"]);
  if (cap < 1) cap.reset();
  if (call.route == nullptr || !call.route->reads_body()) return;

  std::string body{input};
  Outline outline;
  const Verdict refusal = read_request(call, body, outline);
  require(body == input, "reading a body does not change it");
  if (refusal) return;
  require(
      outline.input.text_bytes + outline.input.token_ids + outline.input.media <= std::ssize(input),
      "the input is no larger than the body");
  const Prepared prepared = prepare_request(*call.route, outline, cap, body);
  require(prepared.sequences >= 1 && prepared.sequences <= max_sequences,
          "the sequences are within their bounds");
  if (outline.sections.empty()) return require(body == input, "a form is sent as it came");

  check_second_pass(call, body, cap, prepared);
  json given = parse(input);
  if (given.is_discarded()) {
    return require(
        json::accept(without_escapes(std::string{input})) && json::accept(without_escapes(body)),
        "an accepted body is JSON but for its escapes");
  }
  require(given["model"] == outline.model || (given["model"].is_null() && outline.model.empty()),
          "the model is the one that the body names");
  check_meaning(parse(input), json::parse(body), *call.route, cap, prepared);
}

}  // namespace fairgate::fuzz
