// `fairgate check`: loads a configuration as `serve` does, and says what it comes to.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <vector>

#include "apf/seats.hpp"
#include "cmd/commands.hpp"
#include "config/built_in.hpp"
#include "config/document.hpp"
#include "config/duration.hpp"
#include "config/limits_in_words.hpp"
#include "gateway/policy/seating.hpp"

namespace fairgate::cmd {
namespace {

using config::format_duration;

std::string describe(const config::Listener& listener) {
  if (!listener.tls) return "http://" + listener.address.text();
  return fmt::format("https://{}{}{}", listener.address.text(),
                     listener.tls->key_pair ? "" : ", self-signed",
                     listener.tls->client_ca_pem.empty() ? "" : ", verifies client certificates");
}

void print_gateway(const config::Gateway& gateway) {
  std::vector<Row> rows;
  rows.reserve(gateway.listeners.size());
  for (const auto& listener : gateway.listeners) rows.push_back({"listens on", describe(listener)});
  rows.push_back({"admin", describe(gateway.admin.listener)});
  if (const auto& tokens = gateway.authentication.tokens) {
    rows.push_back({"keys", std::to_string(tokens->size())});
  }
  if (gateway.store) rows.push_back({"store", gateway.store->server.peer.text()});
  if (gateway.replicas > 1) rows.push_back({"replicas", std::to_string(gateway.replicas)});
  fmt::print("Gateway\n");
  print_table("<<", rows);
}

std::string describe_seats(const config::Backend& backend, std::int32_t seats, bool replicated) {
  const char* whose = replicated ? " for each replica" : "";
  switch (backend.seats.kind) {
    case config::Seats::Kind::automatic:
      return fmt::format("auto; shown for {}{}", seats, whose);
    case config::Seats::Kind::per_server:
      return fmt::format("{} for each server; shown for {}{}", backend.seats.count, seats, whose);
    case config::Seats::Kind::total:
      break;
  }
  return fmt::format("{}{}", seats, whose);
}

std::string describe_odds(const apf::Queuing& queuing) {
  const double hands = 1 / apf::same_hand_odds(queuing);
  return hands < 1e7 ? fmt::format("1 in {:.0f}", hands) : fmt::format("1 in {:.1e}", hands);
}

Row level_row(const apf::PriorityLevel& level, const apf::SeatLimits& seats) {
  using std::to_string;
  Row row{level.name,
          to_string(level.shares),
          to_string(seats.nominal),
          to_string(seats.lower),
          to_string(seats.upper),
          level.exempt ? "no limit" : to_string(apf::open_requests_per_flow(level, seats.nominal)),
          level.exempt ? "-" : "none",
          "-",
          level.uid};
  if (const auto& queuing = level.queuing) {
    row[6] =
        fmt::format("{}/{} x {}", queuing->hand_size, queuing->queues, queuing->queue_length_limit);
    row[7] = describe_odds(*queuing);
  }
  return row;
}

void print_levels(const config::Backend& backend, std::int32_t seats) {
  const auto limits = apf::seat_limits(backend.levels, seats, policy::mode_of(backend.protocol));
  std::vector<Row> rows{
      {"LEVEL", "SHARES", "SEATS", "LOWER", "UPPER", "OPEN/FLOW", "QUEUES", "SAME HAND", "UID"}};
  for (std::size_t i = 0; i < limits.size(); ++i) {
    rows.push_back(level_row(backend.levels[i], limits[i]));
  }
  fmt::print("\n");
  print_table("<>>>>><<<", rows);
}

void print_schemas(const config::Backend& backend) {
  std::vector<Row> rows{{"FLOW SCHEMA", "PRECEDENCE", "LEVEL", "FLOW BY", "UID"}};
  for (const apf::FlowSchema& schema : backend.schemas) {
    rows.push_back({schema.name, std::to_string(schema.precedence), schema.level,
                    schema.distinguisher ? config::in_words(*schema.distinguisher) : "-",
                    schema.uid});
  }
  fmt::print("\n");
  print_table("<><<<", rows);
}

void print_backend(const config::Backend& backend, std::int32_t replicas) {
  fmt::print("\nBackend {}\n", backend.name);
  std::vector<Row> rows{{"protocol", std::string{name_of(backend.protocol)}}};
  for (const auto& server : backend.servers) rows.push_back({"server", server.text()});
  if (const auto& limits = backend.max_in_flight) {
    rows.push_back(
        {"in flight", fmt::format("{} reading and {} mutating; priority and fairness is off",
                                  limits->read_only, limits->mutating)});
    return print_table("<<", rows);
  }
  const std::int32_t seats = policy::seats_of(backend, replicas);
  rows.push_back({"seats", describe_seats(backend, seats, replicas > 1)});
  rows.push_back({"queue wait", "at most " + format_duration(backend.max_queue_wait)});
  print_table("<<", rows);
  print_levels(backend, seats);
  print_schemas(backend);
}

void print_legend() {
  fmt::print("\nColumns\n");
  print_table("<<", {{"SEATS", "a level's own; it lends down to LOWER and borrows up to UPPER"},
                     {"OPEN/FLOW",
                      "requests that one flow may have open on those seats before one is refused"},
                     {"QUEUES", "a flow's hand / all queues x the length of each"},
                     {"SAME HAND", "the odds that two flows are dealt the same queues"}});
}

void print_limits(const config::Config& config) {
  for (const config::RateLimit& limit : config.rate_limits) {
    fmt::print("\nRateLimit {}\n", limit.name);
    std::vector<Row> rows;
    for (auto& [topic, words] : config::in_words(limit)) rows.push_back({topic, words});
    print_table("<<", rows);
  }
  if (!config.event_limits.empty()) fmt::print("\nEventRateLimit\n");
  for (const auto& limit : config.event_limits) fmt::print("  {}\n", config::in_words(limit));
}

// A new level's shares come out of everyone's seats.
void print_changes(const config::Config& config, const config::ApfObjects& cluster) {
  const config::Backend& backend = config.backends.front();
  const auto seats_by_name = [&](const std::vector<apf::PriorityLevel>& levels) {
    const auto limits = apf::seat_limits(levels, policy::seats_of(backend, config.gateway.replicas),
                                         apf::Mode::kubernetes);
    std::map<std::string, std::string> seats;
    for (std::size_t i = 0; i < levels.size(); ++i) {
      seats[levels[i].name] = std::to_string(limits[i].nominal);
    }
    return seats;
  };
  auto before = seats_by_name(config::effective_objects(backend, {}, cluster).levels);
  std::vector<Row> rows{{"LEVEL", "SEATS NOW", "WITH THE FILES"}};
  for (const auto& [name, seats] : seats_by_name(backend.levels)) {
    const std::string& was = before.try_emplace(name, "-").first->second;
    if (was != seats) rows.push_back({name, was, seats});
  }
  fmt::print("\nAgainst the cluster\n");
  if (rows.size() == 1) return fmt::print("  No level's seats change.\n");
  print_table("<>>", rows);
}

void print_report(const config::Config& config, const config::Options& options) {
  print_gateway(config.gateway);
  for (const auto& backend : config.backends) print_backend(backend, config.gateway.replicas);
  if (!config.backends.front().max_in_flight) print_legend();
  print_limits(config);
  if (options.cluster_objects) print_changes(config, *options.cluster_objects);
  fmt::print("\nThe configuration is valid.\n");
}

}  // namespace

int check(const config::Options& options, Output output) {
  config::Options asked = options;
  asked.keep_objects = output != Output::text;
  const config::Loaded loaded = load_and_report(asked);
  if (!loaded.config) return 1;
  if (output == Output::text) {
    print_report(*loaded.config, options);
  } else {
    fmt::print("{}",
               output == Output::json ? loaded.objects : config::json_to_yaml(loaded.objects));
  }
  return 0;
}

}  // namespace fairgate::cmd
