// Writes callers' text into JSON that is otherwise put together by hand.
#pragma once

#include <string>
#include <string_view>

namespace fairgate::policy {

// Appends the text in quotes. Bytes that are not UTF-8 become U+FFFD.
void append_json_string(std::string& out, std::string_view text);

// The text as a reader of that JSON gets it.
[[nodiscard]] std::string as_utf8(std::string_view text);

}  // namespace fairgate::policy
