#include "gateway/policy/balance.hpp"

#include <algorithm>

namespace fairgate::policy {
namespace {

std::int32_t at_least_one(std::int64_t seats) {
  return static_cast<std::int32_t>(std::clamp<std::int64_t>(seats, 1, INT32_MAX));
}

// What a server that reports nothing is taken to have: the mean of those that do.
std::optional<std::int32_t> mean_found_seats(Servers servers) {
  std::int64_t sum = 0;
  std::int64_t count = 0;
  for (const ServerLoad* server : servers) {
    sum += server->found_seats.value_or(0);
    count += server->found_seats ? 1 : 0;
  }
  return count == 0 ? std::nullopt : std::optional{at_least_one(sum / count)};
}

bool is_better(const ServerLoad& a, const ServerLoad& b, bool lasting) {
  if (a.health != b.health) return a.health < b.health;
  if (a.health != Health::healthy && a.failed_at != b.failed_at) return a.failed_at < b.failed_at;
  if (lasting) return a.lasting < b.lasting;
  return std::int64_t{a.open} * b.seats < std::int64_t{b.open} * a.seats;
}

// A cached prefix is worth a little more company, but never a wait inside the server.
bool is_overloaded(const ServerLoad& home, const ServerLoad& least) {
  const std::int64_t even = std::int64_t{least.open} * home.seats / least.seats;
  return home.health != Health::healthy || (home.open >= home.seats && least.open < least.seats) ||
         home.open > even + std::max<std::int64_t>(2, even / 4);
}

}  // namespace

std::string_view name_of(Health health) {
  if (health == Health::healthy) return "healthy";
  return health == Health::unready ? "unready" : "unreachable";
}

std::int32_t divide_seats(const config::Seats& seats, std::int32_t replicas, Servers servers) {
  using Kind = config::Seats::Kind;
  Health best = Health::unreachable;
  for (const ServerLoad* server : servers) best = std::min(best, server->health);

  std::int64_t total = 0;
  if (const auto mean = mean_found_seats(servers); mean && seats.kind == Kind::automatic) {
    for (ServerLoad* server : servers) {
      server->seats = server->found_seats.value_or(*mean);
      if (server->health == best) total += server->seats;
    }
    return at_least_one(total);
  }
  const std::int64_t in_use = at_least_one(std::ranges::count(servers, best, &ServerLoad::health));
  total = seats.kind == Kind::automatic ? unreported_seats : seats.count;
  total = total * (seats.kind == Kind::per_server ? in_use : 1) / replicas;
  for (ServerLoad* server : servers) server->seats = at_least_one((total + in_use - 1) / in_use);
  return at_least_one(total);
}

std::size_t Balancer::choose(Servers servers, std::uint64_t affinity, bool lasting) {
  if (servers.size() == 1) return 0;
  const std::size_t least = least_loaded(servers, lasting);
  if (affinity == 0) return least;

  homes_.resize(remembered_conversations);
  Home& home = homes_[affinity % remembered_conversations];
  const auto conversation = static_cast<std::uint32_t>(affinity / remembered_conversations);
  if (home.conversation == conversation) {
    const auto found = std::ranges::find(servers, home.server, &ServerLoad::id);
    if (found != servers.end() && !is_overloaded(**found, *servers[least])) {
      return static_cast<std::size_t>(found - servers.begin());
    }
  }
  home = {conversation, servers[least]->id};
  return least;
}

std::size_t Balancer::least_loaded(Servers servers, bool lasting) {
  const std::size_t first = turn_ % servers.size();
  std::size_t best = first;
  for (std::size_t step = 1; step < servers.size(); ++step) {
    const std::size_t index = (first + step) % servers.size();
    if (is_better(*servers[index], *servers[best], lasting)) best = index;
  }
  turn_ = best + 1;
  return best;
}

}  // namespace fairgate::policy
