#include "gateway/policy/balance.hpp"

#include <algorithm>
#include <utility>

namespace fairgate::policy {

std::size_t choose_server(std::span<const ServerLoad* const> servers, std::size_t turn,
                          Instant now) {
  const auto rank = [&](std::size_t index) {
    return std::pair{std::max(servers[index]->suspect_until, now), servers[index]->open};
  };
  std::size_t best = turn % servers.size();
  for (std::size_t step = 1; step < servers.size(); ++step) {
    const std::size_t index = (turn + step) % servers.size();
    if (rank(index) < rank(best)) best = index;
  }
  return best;
}

}  // namespace fairgate::policy
