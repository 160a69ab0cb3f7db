// The hash that deals a flow its hand, and that stands in for a credential.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace fairgate {

using Sha256 = std::array<std::uint8_t, 32>;

[[nodiscard]] Sha256 sha256(std::string_view text);

}  // namespace fairgate
