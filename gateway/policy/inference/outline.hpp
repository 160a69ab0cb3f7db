// What one pass over a request's body finds: the members that the gateway acts on, with their
// places in the body, and the size of all the rest. No prompt is copied.
//
// Engines disagree on a member that occurs twice or in other letter case, so such a body is
// refused: what is outlined is then what any engine reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gateway/policy/inference/routes.hpp"
#include "gateway/policy/refusal.hpp"
#include "gateway/policy/tokens.hpp"

namespace fairgate::policy {

inline constexpr std::size_t max_json_depth = 256;
inline constexpr std::size_t max_model_bytes = 256;
inline constexpr std::int64_t max_sequences = 65536;
// With this much spare capacity, a body is read and rewritten without being moved.
inline constexpr std::size_t body_slack_bytes = 192;

struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct Member {
  enum class Type : std::uint8_t { null, boolean, number, string, list, object };
  Key key = Key::root;
  Type type = Type::null;
  double number = 0;  // Of a boolean, 0 or 1. Of a list, how many of its items are not numbers.
  Span name;          // With its quotes.
  Span value;         // Of a list or an object, only the beginning.
};

// The body itself, or an object of options in it.
struct Section {
  Key key = Key::root;
  std::size_t first = 0;  // Its members, in the outline's list.
  std::size_t count = 0;
  std::size_t all_members = 0;  // Those that were not outlined too.
  std::size_t close = 0;        // Where its final brace is.
};

// It is meant to be used again and again, so that its lists need no new memory.
struct Outline {
  std::string model;
  InputSize input;
  std::uint64_t opening = 0;  // A hash of the text up to the end of the first user message.
  std::vector<Member> members;
  std::vector<Section> sections;  // The body itself is the last. A form has none.

  [[nodiscard]] std::span<const Member> members_of(const Section& section) const {
    return std::span{members}.subspan(section.first, section.count);
  }
  [[nodiscard]] const Member* find(const Section& section, Key key) const;
  [[nodiscard]] const Member* find(Key key) const {
    return sections.empty() ? nullptr : find(sections.back(), key);
  }
  void clear();
};

[[nodiscard]] std::string_view name_of(Key key);

// May enlarge the body's capacity, and changes nothing else in it.
[[nodiscard]] Verdict outline_json(std::string& body, Outline& outline);
[[nodiscard]] Verdict outline_form(std::string_view content_type, std::string_view body,
                                   Outline& outline);

// A 400 that says "The request cannot be metered: PROBLEM".
[[nodiscard]] Refusal unmeterable(std::string_view problem);
// Puts the name in the outline, if it can serve as a label.
[[nodiscard]] Verdict name_model(std::string_view name, Outline& outline);

}  // namespace fairgate::policy
