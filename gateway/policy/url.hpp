// Percent-decoding and query parameters, as Go's net/url reads them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fairgate::policy {

// Nothing if an escape is broken.
[[nodiscard]] std::optional<std::string> percent_decode(std::string_view text);

// The first value of the parameter. A pair with a raw `;` or a broken escape does not count.
[[nodiscard]] std::optional<std::string> query_value(std::string_view query, std::string_view name);

}  // namespace fairgate::policy
