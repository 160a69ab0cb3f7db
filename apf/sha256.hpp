// The hash that deals a flow its hand, and that stands in for a credential.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace fairgate {

using Sha256 = std::array<std::uint8_t, 32>;

[[nodiscard]] Sha256 sha256(std::string_view text);

// `sha256:` and the first 24 hexadecimal digits, which tell texts apart without showing them.
void append_fingerprint(std::string_view text, std::string& out);

}  // namespace fairgate
