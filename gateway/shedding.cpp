#include "gateway/shedding.hpp"

#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "gateway/http/inbound.hpp"

namespace fairgate::gateway {
namespace {

// A look takes time in proportion to all connections, so each closes up to one in so many.
constexpr std::size_t connections_per_shed = 32;

struct Census {
  std::vector<http::Inbound*> connections;
  std::unordered_map<std::string_view, std::ptrdiff_t> held;  // By address.
};

Census census_of(net::Loop& loop) {
  Census census;
  for (net::Resident* resident : loop.residents()) {
    auto* connection = dynamic_cast<http::Inbound*>(resident);
    if (connection == nullptr) continue;
    census.connections.push_back(connection);
    ++census.held[connection->peer().address_text];
  }
  return census;
}

}  // namespace

std::size_t shed_idle_connections(net::Loop& loop, const std::string& newcomer_address) {
  auto [connections, held] = census_of(loop);
  // An address that holds most of the places gets no grace, or it could keep them all by trickling
  // heads or bodies.
  std::vector<std::tuple<std::ptrdiff_t, Instant, http::Inbound*>> idle;
  for (http::Inbound* connection : connections) {
    const std::string& address = connection->peer().address_text;
    const bool hoards = 2 * held[address] > std::ssize(connections) && address != newcomer_address;
    const auto since = connection->idle_since();
    if (since && (hoards || loop.now() - *since >= http::idle_grace)) {
      idle.emplace_back(-held[address], *since, connection);
    } else if (hoards && connection->only_awaits_bodies()) {
      idle.emplace_back(-held[address], Instant::max(), connection);
    }
  }
  std::ranges::sort(idle);
  idle.resize(std::min(idle.size(), 1 + connections.size() / connections_per_shed));
  for (const auto& [rank, since, connection] : idle) connection->give_way();
  return idle.size();
}

bool shed_busy_connection(net::Loop& loop, const std::string& newcomer_address) {
  Census census = census_of(loop);
  const auto held_with = [&census](const http::Inbound* connection) {
    return census.held[connection->peer().address_text];
  };
  const auto greediest = std::ranges::max_element(census.connections, {}, held_with);
  if (greediest == census.connections.end()) return false;
  if (held_with(*greediest) <= census.held[newcomer_address] + 1) return false;
  (*greediest)->give_way();
  return true;
}

}  // namespace fairgate::gateway
