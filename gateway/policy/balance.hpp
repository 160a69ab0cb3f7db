// Which of a backend's servers gets the next request, how many seats they add up to, and how many
// failed requests may be sent again.
//
// Requests go to the servers in the best health that any has, so a check that all fail, rightly or
// not, takes nothing out of service.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "apf/units.hpp"
#include "config/config.hpp"

namespace fairgate::policy {

// From best to worst.
enum class Health : std::uint8_t { healthy, unready, unreachable };

[[nodiscard]] std::string_view name_of(Health health);

struct ServerLoad {
  std::uint32_t id = 0;  // Never 0, and never used again.
  Health health = Health::healthy;
  Instant failed_at;         // When a request last found it unable to serve.
  std::int32_t open = 0;     // Requests that end by themselves.
  std::int32_t lasting = 0;  // Watches and tunnels. They are mostly idle, so they are spread apart.
  std::int32_t seats = 1;    // Its part of this replica's seats.
  std::optional<std::int32_t> found_seats;  // By `seats: auto`.
};

using Servers = std::span<ServerLoad* const>;

// What `seats: auto` means while no server reports anything.
inline constexpr std::int32_t unreported_seats = 600;

// Gives each server its part, and returns the backend's seats on this replica.
std::int32_t divide_seats(const config::Seats& seats, std::int32_t replicas, Servers servers);

class Balancer {
 public:
  // A newer conversation may push out an older one, which then counts as new.
  static constexpr std::size_t remembered_conversations = 65536;

  // The server that the conversation `affinity` last used, unless that is overloaded; else the one
  // that is least loaded for its seats. Ties go round. There is at least one server.
  [[nodiscard]] std::size_t choose(Servers servers, std::uint64_t affinity, bool lasting);

 private:
  struct Home {
    std::uint32_t conversation = 0;
    std::uint32_t server = 0;
  };

  [[nodiscard]] std::size_t least_loaded(Servers servers, bool lasting);

  std::size_t turn_ = 0;
  std::vector<Home> homes_;  // Empty until a request has an affinity.
};

// Repeats of requests that a server may have worked on stay a small part of what is open, so that
// they cannot feed an overload.
[[nodiscard]] constexpr bool may_repeat(std::int32_t repeats_open, std::int32_t all_open) {
  return repeats_open < 3 || repeats_open < all_open / 5;
}

}  // namespace fairgate::policy
