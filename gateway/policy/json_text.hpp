// Writes callers' text into JSON that is otherwise put together by hand.
#pragma once

#include <string>
#include <string_view>

namespace fairgate::policy {

// The text as it stands between a JSON string's quotes: itself, or else a copy in `storage`. Bytes
// that are not UTF-8 become U+FFFD.
[[nodiscard]] std::string_view json_escaped(std::string_view text, std::string& storage);

// Appends that, in quotes.
void append_json_string(std::string& out, std::string_view text);

// The text as a reader of that JSON gets it.
[[nodiscard]] std::string as_utf8(std::string_view text);

}  // namespace fairgate::policy
