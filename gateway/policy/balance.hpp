// Which of a backend's servers gets the next request, and how many failed ones may be sent again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "apf/units.hpp"

namespace fairgate::policy {

struct ServerLoad {
  std::int32_t open = 0;
  Instant suspect_until;  // After a connection failed, others are preferred for a while.
};

// The least loaded server that is not suspect; if all are, the one that failed longest ago. Ties go
// round by `turn`. There is at least one server.
[[nodiscard]] std::size_t choose_server(std::span<const ServerLoad* const> servers,
                                        std::size_t turn, Instant now);

// Repeats of requests that a server may have worked on stay a small part of what is open, so that
// they cannot feed an overload.
[[nodiscard]] constexpr bool may_repeat(std::int32_t repeats_open, std::int32_t all_open) {
  return repeats_open < 3 || repeats_open < all_open / 5;
}

}  // namespace fairgate::policy
