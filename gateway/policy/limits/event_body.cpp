// Reads an Event's name, source and object out of a request's body. The field numbers are those of
// generated.proto in k8s.io/api (core/v1, events/v1) and k8s.io/apimachinery (runtime, meta/v1).
#include <simdjson.h>

#include <array>
#include <optional>

#include "gateway/policy/limits/events.hpp"

namespace fairgate::policy {
namespace {

using namespace std::string_view_literals;

struct Member {
  std::string_view name;
  std::uint64_t number;
};

struct Layout {
  Member source;
  Member object;
};

constexpr Layout core_event{{"source", 5}, {"involvedObject", 2}};
constexpr Layout events_event{{"deprecatedSource", 12}, {"regarding", 8}};
constexpr auto source_parts = std::to_array<Member>({{"component", 1}, {"host", 2}});
constexpr auto object_parts = std::to_array<Member>(
    {{"kind", 1}, {"namespace", 2}, {"name", 3}, {"uid", 4}, {"apiVersion", 5}});

// `text_at(outer, inner)` is empty for what is missing.
EventFacts gather(const Layout& layout, auto&& text_at) {
  EventFacts facts{.name = std::string{text_at(Member{"metadata", 1}, Member{"name", 1})}};
  for (const Member& part : source_parts) facts.source_and_object += text_at(layout.source, part);
  for (const Member& part : object_parts) facts.source_and_object += text_at(layout.object, part);
  return facts;
}

std::optional<std::uint64_t> take_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<std::uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// The last field of that number that has a length, in as much of the message as is well formed.
std::string_view protobuf_field(std::string_view message, std::uint64_t number) {
  enum WireType : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };
  std::string_view found;
  while (const auto tag = take_varint(message)) {
    const std::uint64_t type = *tag & 7U;
    std::optional<std::uint64_t> length;
    if (type == varint && take_varint(message)) length = 0;
    if (type == delimited) length = take_varint(message);
    if (type == fixed64 || type == fixed32) length = type == fixed64 ? 8 : 4;
    if (!length || *length > message.size()) break;
    if (type == delimited && *tag >> 3U == number) found = message.substr(0, *length);
    message.remove_prefix(*length);
  }
  return found;
}

}  // namespace

EventFacts read_event(const apf::Request& request, std::string_view body) {
  const Layout& layout = request.api_group.empty() ? core_event : events_event;
  if (constexpr auto magic = "k8s\0"sv; body.starts_with(magic)) {
    constexpr std::uint64_t raw_object = 2;  // In the envelope, runtime.Unknown.
    const std::string_view event = protobuf_field(body.substr(magic.size()), raw_object);
    return gather(layout, [event](const Member& outer, const Member& inner) {
      return protobuf_field(protobuf_field(event, outer.number), inner.number);
    });
  }
  simdjson::dom::parser parser;
  simdjson::dom::element event;
  if (parser.parse(body.data(), body.size()).get(event) != simdjson::SUCCESS) return {};
  return gather(layout, [event](const Member& outer, const Member& inner) {
    std::string_view text;
    return event[outer.name][inner.name].get(text) == simdjson::SUCCESS ? text : ""sv;
  });
}

}  // namespace fairgate::policy
