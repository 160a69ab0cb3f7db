// A reply as it passes in pieces: an engine's tokens and events, and the events of a watch.
// The input is fields, which also say what the request asked for, an empty line and a body.
#include <fmt/format.h>

#include "config/text.hpp"
#include "gateway/policy/inference/reply.hpp"
#include "gateway/policy/json_text.hpp"
#include "gateway/policy/kubernetes/replies.hpp"
#include "test/fuzz/support.hpp"
#include "test/fuzz/targets.hpp"

namespace fairgate::fuzz {
namespace {

using namespace policy;

struct Metered {
  std::string bytes;
  Tokens tokens;
  std::int64_t text_events = 0;
};

Metered meter(const Fields& fields, const Prepared& request, const Pieces& pieces) {
  ReplyMeter reply{fields, {7, request.output, request.sequences}, request};
  std::string bytes;
  std::string spare;
  for (const auto& piece : pieces) {
    bytes += reply.pass(view(piece), spare);
    const Tokens tokens = reply.tally().tokens();
    require(tokens.output >= 0 && tokens.cached_input >= 0 && tokens.cached_input <= tokens.input,
            "no count is negative, and the cached input is a part of the input");
    require(reply.held().size() <= max_held_event_bytes, "what is held back is bounded");
  }
  return {bytes.append(reply.held()), reply.tally().tokens(), reply.text_events()};
}

Prepared request_of(const Fields& fields) {
  const auto count = [&](std::string_view name) -> std::int64_t {
    return std::max(config::to_number<std::uint8_t>(fields[name]).value_or(1), std::uint8_t{1});
  };
  return {.output = config::to_number<std::uint16_t>(fields["bound"]),
          .samples = count("samples"),
          .sequences = count("samples") * count("prompts"),
          .hides_usage = fields.find("hide").has_value()};
}

void check_metering(const Fields& fields, std::string_view body) {
  const Prepared request = request_of(fields);
  const Metered whole = meter(fields, request, uncut(body));
  require(request.hides_usage || whole.bytes == body, "a reply is passed on as it came");
  for (const std::size_t longest : {2U, 200U}) {
    const Metered pieced = meter(fields, request, cut(body, longest));
    require(pieced.tokens == whole.tokens && pieced.text_events == whole.text_events,
            "the counts do not depend on the cuts");
    // Of an overlong usage chunk, a part may have left before it is known for one.
    require(
        pieced.bytes == whole.bytes || (request.hides_usage && body.size() > max_held_event_bytes),
        "what is passed on does not depend on the cuts");
  }
}

void check_as_generated_text(std::string_view text) {
  std::string storage;
  const std::string event = fmt::format(
      R"(data: {{"usage":{{"prompt_tokens":11,"completion_tokens":13}},"choices":[{{"text":"{}"}}]}})"
      "\n\n",
      json_escaped(text, storage));
  std::string_view head = "content-type: text/event-stream";
  require(meter(Fields{head}, {}, cut(event, 200)).tokens == Tokens{.input = 11, .output = 13},
          "generated text has no say in the counts");
}

// Where the last whole event of a watch ends, and the size of its body.
auto follow_watch(const Fields& fields, const Pieces& pieces) {
  EventFraming framing{fields};
  BodySize size{fields["content-encoding"] == "gzip"};
  std::size_t passed = 0;
  std::size_t last_end = 0;
  for (const auto& piece : pieces) {
    if (const std::size_t end = framing.feed(view(piece)); end > 0) last_end = passed + end;
    passed += piece.size();
    size.add(view(piece));
  }
  return std::pair{last_end, size.bytes(true)};
}

}  // namespace

void reply_stream(std::string_view input) {
  const Fields fields{input};
  check_metering(fields, input);
  check_as_generated_text(input);
  require(follow_watch(fields, uncut(input)) == follow_watch(fields, cut(input, 7)),
          "the events of a watch do not depend on the cuts");
}

}  // namespace fairgate::fuzz
