// Clients of a real Scheduler on virtual time.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "apf/scheduler.hpp"

namespace fairgate::apf::test {

using namespace std::chrono_literals;

inline PriorityLevel queue_level(std::string name, std::int32_t shares, std::int32_t lendable = 100,
                                 Queuing queuing = {1024, 2, 500}) {
  return {
      .name = std::move(name), .shares = shares, .lendable_percent = lendable, .queuing = queuing};
}

struct Client {
  std::string level = "main";
  std::string flow;
  Cost cost;
  std::int64_t tokens_used = 0;
  Duration service = 50ms;  // Each request takes from half to one and a half times as long.
  // A client with a pause sends again that long after each request has ended.
  std::optional<Duration> pause;
  Request request;

  std::int64_t running = 0;
  std::int64_t served = 0;
  std::int64_t preempted = 0;
  double seat_seconds = 0;
  Duration longest_wait{};
};

struct Call : Job {
  Client* client = nullptr;
  std::uint64_t attempt = 0;
};

class Simulation {
 public:
  Simulation(Mode mode, const std::vector<PriorityLevel>& levels, std::int32_t seats,
             unsigned seed = 1)
      : scheduler{mode, seed}, random{seed} {
    configure(levels, seats);
  }

  // Each level has one schema, of its own name. The lanes of levels that are gone are kept.
  void configure(const std::vector<PriorityLevel>& levels, std::int32_t seats) {
    std::vector<FlowSchema> schemas;
    schemas.reserve(levels.size());
    for (const auto& level : levels) schemas.push_back({.name = level.name, .level = level.name});
    const auto handles = scheduler.configure(schemas, levels, seats, now, changes_);
    for (std::size_t i = 0; i < levels.size(); ++i) lanes[levels[i].name] = handles[i];
    react();
  }

  void set_total_seats(std::int32_t seats) {
    scheduler.set_total_seats(seats, now, changes_);
    react();
  }

  Client& add(Client client, int open_requests = 0) {
    Client& added = clients.emplace_back(std::move(client));
    for (int i = 0; i < open_requests; ++i) send(added);
    return added;
  }

  Verdict send(Client& client) {
    Call& call = calls.emplace_back();
    call.client = &client;
    return submit(call);
  }

  void withdraw(Call& call, Withdrawal why) {
    scheduler.withdraw(call, why, now, changes_);
    react();
  }

  void at(Instant when, std::function<void()> action) { agenda_.emplace(when, std::move(action)); }

  void run_for(Duration duration) {
    const Instant end = now + duration;
    for (;;) {
      const Instant next = agenda_.empty() ? Instant::max() : agenda_.begin()->first;
      const Instant wake = scheduler.next_wake().value_or(Instant::max());
      if (std::min(next, wake) > end) break;
      now = std::max(now, std::min(next, wake));
      if (next <= wake) {
        agenda_.extract(agenda_.begin()).mapped()();
      } else {
        scheduler.advance(now, changes_);
        react();
      }
      if (after_each_step) after_each_step();
    }
    now = end;
  }

  // Forgets what the clients have had so far.
  void start_measuring() {
    for (Client& client : clients) {
      client.served = 0;
      client.seat_seconds = 0;
      client.longest_wait = {};
    }
  }

  LevelReport level(const std::string& name) {
    for (const LevelReport& level : scheduler.report(now).levels) {
      if (level.spec.name == name) return level;
    }
    return {};
  }

  int between(int least, int most) { return std::uniform_int_distribution{least, most}(random); }

  std::deque<Client> clients;
  std::deque<Call> calls;
  Scheduler scheduler;
  std::map<std::string, LaneHandle> lanes;
  std::mt19937 random;
  Instant now = Instant{} + 1h;
  std::function<void()> after_each_step;

 private:
  Verdict submit(Call& call) {
    const Client& client = *call.client;
    call.request = &client.request;
    call.distinguisher = client.flow;
    call.cost = client.cost;
    const Verdict verdict = scheduler.submit(call, *lanes.at(client.level), now, changes_);
    if (verdict.kind == Verdict::Kind::running) serve(call);
    if (verdict.refused() && client.pause) at(now + 5ms, [this, &call] { submit(call); });
    react();
    return verdict;
  }

  void serve(Call& call) {
    Client& client = *call.client;
    ++client.running;
    client.longest_wait = std::max(client.longest_wait, call.started - call.arrived);
    at(now + client.service * between(500, 1500) / 1000,
       [this, &call, &client, attempt = call.attempt] {
         if (attempt != call.attempt) return;
         ++client.served;
         client.seat_seconds += call.cost.initial_seats * to_seconds(now - call.started) +
                                call.cost.final_seats * to_seconds(call.cost.additional_latency);
         finish(call, client.tokens_used);
         if (client.pause) at(now + *client.pause, [this, &call] { submit(call); });
       });
  }

  void finish(Call& call, std::int64_t tokens) {
    --call.client->running;
    scheduler.finish(call, tokens, now, changes_);
    react();
  }

  void react() {
    for (const Change& change : std::exchange(changes_, {})) {
      Call& call = static_cast<Call&>(*change.job);
      if (change.kind == Change::Kind::started) {
        serve(call);
        continue;
      }
      ++call.attempt;
      ++call.client->preempted;
      at(now + 1ms, [this, &call] { finish(call, 0); });
      at(now + 1ms, [this, &call] { submit(call); });
    }
  }

  Changes changes_;
  std::multimap<Instant, std::function<void()>> agenda_;
};

}  // namespace fairgate::apf::test
