// The rules that the readers of both HTTP versions apply to what they read.
#pragma once

#include <optional>

#include "gateway/http/stream.hpp"

namespace fairgate::http {

enum class Reads : std::uint8_t { requests, replies };

[[nodiscard]] constexpr std::size_t max_head_bytes(Reads reads) {
  return reads == Reads::requests ? max_request_head_bytes : max_reply_head_bytes;
}

constexpr Fault malformed(std::string_view detail) { return {Fault::Kind::malformed, detail}; }
inline constexpr Fault too_large{Fault::Kind::head_too_large,
                                 "too many header fields, or too long ones"};

// Adds an end-to-end field, whose text must last as long as the head. Of one that concerns only
// this hop, just the meaning is kept. Set the head's version first.
void add_field(Head& head, const Field& field);

// Adds a copy, unless the gateway would act on it as a header field. Makes `trailers` if need be.
void add_trailer(HeadPtr& trailers, const Field& field);

// Judges a request's method and target, or a reply's status.
[[nodiscard]] std::optional<Fault> check_first_line(const Head& head, Reads reads);

}  // namespace fairgate::http
