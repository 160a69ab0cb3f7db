#include "simulate/simulation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <unordered_map>
#include <utility>

#include "gateway/policy/errors.hpp"
#include "gateway/policy/inference/request.hpp"
#include "gateway/policy/kubernetes/costs.hpp"
#include "gateway/policy/limits/bill.hpp"
#include "gateway/policy/limits/match.hpp"
#include "gateway/policy/seating.hpp"
#include "simulate/precedents.hpp"

namespace fairgate::simulate {
namespace {

using namespace std::chrono_literals;
using policy::Hold;
using policy::Verdict;

constexpr std::uint64_t seed = 1;
constexpr Work unheard_of_work{.time = 100ms};

// What a backend keeps between requests.
struct Station {
  explicit Station(config::Protocol protocol) : seating{protocol, seed} {}
  policy::Seating seating;
  policy::Lanes lanes;
  policy::CostBook costs{seed};
};

std::string_view host_of(const Request& request, const config::Config& config) {
  const auto named = std::ranges::find(config.backends, request.backend, &config::Backend::name);
  const bool by_name = named != config.backends.end() && !named->match.hosts.empty();
  return by_name ? named->match.hosts.front() : request.host;
}

// Puts a body that names nothing but its bound through what real bodies go through.
std::optional<std::int64_t> output_bound(const policy::Route& route,
                                         std::optional<std::int64_t> asked,
                                         std::optional<std::int64_t> cap) {
  std::string body = "{}";
  if (const auto& place = route.bound; place && asked) {
    body = fmt::format(R"({{"{}":{}}})", name_of(place->key), *asked);
    if (place->holder != policy::Key::root) {
      body = fmt::format(R"({{"{}":{}}})", name_of(place->holder), body);
    }
  }
  policy::Outline outline;
  if (policy::outline_json(body, outline)) return std::nullopt;
  return policy::prepare_request(route, outline, cap, body).output;
}

// One gateway stands for all replicas, so it has all the seats, and its counters are the store's.
config::Config as_one_replica(config::Config config) {
  config.gateway.replicas = 1;
  return config;
}

}  // namespace

class Simulation::Engine {
 public:
  explicit Engine(config::Config config)
      : policy{std::move(config)}, limits_{policy.config(), nullptr, {.seed = seed}} {}

  void feed(const Event& event) {
    while (step(event.time)) {
    }
    set_time(event.time);
    if (stations_.empty()) open_stations();
    if (event.request) {
      arrive(add_visit(event.request));
    } else if (const auto stream = streams_.extract(event.closed_stream)) {
      on_stream_closed(*stream.mapped());
    }
    deliver_changes();
  }

  // False if nothing is due by then.
  bool step(Instant until) {
    if (agenda_.empty()) return false;  // Whoever waits for a seat is on it, to time out.
    Station& station = *std::ranges::min_element(stations_, {}, wake_of);
    const Instant due = std::min(wake_of(station), agenda_.begin()->first);
    if (due > until) return false;
    set_time(due);
    if (due == wake_of(station)) {
      station.seating.scheduler().advance(now_, changes_);
    } else {
      Visit& visit = *agenda_.begin()->second;
      (this->*unschedule(visit))(visit);
    }
    deliver_changes();
    return true;
  }

  const policy::Policy policy;
  Tally tally;

 private:
  struct Visit;
  using Step = void (Engine::*)(Visit&);
  using Agenda = std::multimap<Instant, Visit*>;

  // One request from its arrival to its end. It is on the agenda at most once.
  struct Visit : policy::Stay {
    std::shared_ptr<const Request> given;
    std::list<Visit>::iterator place;
    Agenda::iterator appointment;
    Step next = nullptr;

    std::string model;
    policy::Call call;
    const policy::Backend* backend = nullptr;
    std::unique_ptr<policy::Bill> bill;  // Null if no limit applies.
    Tally::Account account{};
    Work work;
    Duration waited{};
    Instant since;  // When its wait, or its service, began.
    std::int32_t seats = 0;
    bool seated = false;  // It has to leave its Seating.
    bool open = false;    // A long-running request that has been served.
    bool closed = false;  // The log has ended its stream.
  };

  static Instant wake_of(Station& station) {
    return station.seating.scheduler().next_wake().value_or(Instant::max());
  }

  void open_stations() {
    limits_.commit(clocks());
    for (const config::Backend& backend : policy.config().backends) {
      Station& station = stations_.emplace_back(backend.protocol);
      station.lanes =
          station.seating.configure(backend, policy::seats_of(backend, 1), now_, changes_);
    }
  }

  // ---- The path of a request ----

  void arrive(Visit& visit) {
    const Verdict refusal = classify(visit);
    visit.account = account_of(visit);
    if (refusal) return refuse(visit, *refusal);

    const Request& request = *visit.given;
    if (request.stream != 0) streams_[request.stream] = &visit;
    if (request.work) precedents_.learn(visit.call.request, *request.work);
    visit.work = request.work ? *request.work
                              : precedents_.recall(visit.call.request).value_or(unheard_of_work);
    price(visit);
    limit(visit);
  }

  Verdict classify(Visit& visit) {
    const Request& request = *visit.given;
    policy::Call& call = visit.call;
    call.request = {.user = request.caller.user,
                    .groups = request.caller.groups,
                    .address = request.address,
                    .headers = &request};
    call.address = config::Address::parse(request.address).value_or(config::Address{});
    visit.model = precedents_.model_of(request);
    auto routed = policy.route(request.method, request.target, host_of(request, policy.config()),
                               visit.model, call);
    visit.backend = routed.backend;
    if (routed.refusal) return std::move(routed.refusal);
    if (Verdict refusal = visit.backend->protocol->authorize(call)) return refusal;
    visit.backend->classify(call);
    return std::nullopt;
  }

  void price(Visit& visit) {
    policy::Call& call = visit.call;
    if (policy::has_variable_cost(call)) call.cost = station_of(visit).costs.price(call, now_);
    if (call.route == nullptr || !call.route->is_metered()) return;

    const config::Backend& backend = visit.backend->settings;
    const auto cap = policy::max_output_tokens(policy.config(), backend, call);
    const auto bound = output_bound(*call.route, visit.given->max_tokens, cap);
    policy::Tokens& tokens = visit.work.tokens;
    tokens.output = std::min(tokens.output, bound.value_or(tokens.output));
    policy::price({tokens.input, bound}, backend, call);
  }

  void limit(Visit& visit) {
    const policy::Call& call = visit.call;
    if (const policy::EventLimits& events = limits_.events(); events.applies(call)) {
      const Verdict refusal = events.take(call, policy::read_event(call.request, ""), now_);
      if (refusal) return refuse(visit, *refusal);
    }
    const config::Backend& backend = visit.backend->settings;
    const auto& applying = limits_.applying(backend, call);
    if (applying.empty()) return queue(visit);
    visit.bill =
        std::make_unique<policy::Bill>(policy::Bill::Order{limits_, applying, backend, call}, now_);
    take_from_limits(visit);
  }

  void take_from_limits(Visit& visit) {
    const policy::Ruling ruling = visit.bill->take(clocks());
    if (ruling.refusal) return refuse(visit, *ruling.refusal);
    visit.waited += ruling.delay;
    if (ruling.kind == policy::Ruling::Kind::ask_again) {
      return schedule(visit, ruling.delay, &Engine::take_from_limits);
    }
    ruling.delay > 0s ? schedule(visit, ruling.delay, &Engine::queue) : queue(visit);
  }

  void queue(Visit& visit) {
    const policy::Call& call = visit.call;
    if (call.hold == Hold::never && long_running_ >= policy.config().gateway.bounds.long_running) {
      return refuse(visit, policy::too_many_long_running());
    }
    if (!policy::needs_seats(*visit.backend, call)) return start(visit);

    Station& station = station_of(visit);
    const apf::Verdict verdict = station.seating.enter(visit, call, station.lanes, now_, changes_);
    if (verdict.refused()) return refuse(visit, refusal_of(verdict, *visit.backend, call));
    visit.seated = true;
    if (verdict.kind == apf::Verdict::Kind::running) return start(visit);

    visit.since = now_;
    tally.count_load(visit.account, 0, +1);
    schedule(visit, visit.backend->wait_limit(call), &Engine::time_out);
  }

  void time_out(Visit& visit) {
    const auto expected_wait = station_of(visit).seating.give_up(visit, now_, changes_);
    tally.count_load(visit.account, 0, -1);
    refuse(visit, waited_too_long(expected_wait.value_or(0s), *visit.backend, visit.call));
  }

  void on_seated(Visit& visit) {
    unschedule(visit);
    visit.waited += now_ - visit.since;
    tally.count_load(visit.account, 0, -1);
    start(visit);
  }

  void on_preempted(Visit& visit) {
    if (!visit.call.demand) return;  // Only work on a model can be thrown away.
    unschedule(visit);
    leave_seats(visit, 0);
    Tally::count_preempted(visit.account);
    queue(visit);
  }

  void start(Visit& visit) {
    visit.since = now_;
    visit.seats = visit.seated ? visit.cost.width() : 0;
    tally.count_load(visit.account, visit.seats, 0);
    count_long_running(visit, +1);
    schedule(visit, time_to_serve(visit), &Engine::on_served);
  }

  // For a long-running request, until it is established. A replay takes as long as a list.
  Duration time_to_serve(const Visit& visit) {
    if (!visit.call.long_running()) return visit.work.time;
    const Duration until_reply = visit.given->stream != 0 ? visit.work.time : 0s;
    if (visit.call.hold == Hold::never || policy::replay_of(visit.call) == policy::Replay::none) {
      return until_reply;
    }
    apf::Request list = visit.call.request;
    list.verb = "list";
    return until_reply + precedents_.recall(list).value_or(unheard_of_work).time;
  }

  void on_served(Visit& visit) {
    const policy::Call& call = visit.call;
    leave_seats(visit, tokens_of(visit));
    tally.count_served(visit.account, visit.waited, tokens_of(visit));
    if (call.request.verb == "list" && policy::has_variable_cost(call)) {
      station_of(visit).costs.learn(call, visit.work.reply_bytes, true, now_);
    }

    visit.open = call.long_running();
    if (!visit.open || visit.closed) return finish(visit);
    if (visit.given->stream != 0) return;
    schedule(visit, std::max(visit.since + visit.work.time - now_, Duration{}), &Engine::finish);
  }

  void on_stream_closed(Visit& visit) {
    visit.closed = true;
    if (visit.open) finish(visit);
  }

  void finish(Visit& visit) {
    count_long_running(visit, -1);
    if (visit.bill) visit.bill->settle(tokens_of(visit), clocks());
    end(visit, 0s);
  }

  // A caller that keeps trying does so as client-go does: after Retry-After, in whole seconds.
  void refuse(Visit& visit, const policy::Refusal& refusal) {
    tally.count_refused(visit.account, {refusal.word(), std::string{refusal.limit}});
    if (visit.bill) visit.bill->settle(std::nullopt, clocks());
    end(visit, 1s * policy::retry_after_seconds(refusal.retry_after.value_or(1s)));
  }

  void end(Visit& visit, Duration pause) {
    if (now_ + pause < visit.given->repeats_until) {
      schedule(add_visit(visit.given), pause, &Engine::arrive);
    }
    streams_.erase(visit.given->stream);
    visits_.erase(visit.place);
  }

  // ---- Its books ----

  Visit& add_visit(std::shared_ptr<const Request> request) {
    const auto place = visits_.emplace(visits_.end());
    place->place = place;
    place->given = std::move(request);
    return *place;
  }

  Tally::Account account_of(const Visit& visit) {
    const policy::Call& call = visit.call;
    std::string caller;
    apf::append_value({apf::Dimension::Kind::user}, call.request, caller);
    if (visit.backend == nullptr) return tally.account({"", "", "", caller}, caller);
    const policy::Backend& backend = *visit.backend;
    if (!call.classification) return tally.account({backend.settings.name, "", "", caller}, caller);
    return tally.account({backend.settings.name, backend.level_of(call).name,
                          backend.schema_of(call).name, call.flow},
                         caller);
  }

  Station& station_of(const Visit& visit) { return stations_[visit.backend->index]; }

  static std::int64_t tokens_of(const Visit& visit) {
    if (!visit.call.demand) return visit.call.cost.tokens;
    return weigh(visit.work.tokens, visit.backend->settings.token_cost);
  }

  void leave_seats(Visit& visit, std::int64_t tokens) {
    if (!std::exchange(visit.seated, false)) return;
    station_of(visit).seating.leave(visit, tokens, now_, changes_);
    tally.count_load(visit.account, -visit.seats, 0);
  }

  void count_long_running(const Visit& visit, int change) {
    if (visit.call.hold == Hold::until_established) {
      station_of(visit).costs.count_watch(visit.call, change);
    } else if (visit.call.hold == Hold::never) {
      long_running_ = change > 0 ? long_running_ + 1 : long_running_ - 1;
    }
  }

  // ---- Time ----

  [[nodiscard]] policy::Clocks clocks() const {
    const ratelimit::WallTime wall{now_.time_since_epoch()};
    return {now_, wall, wall};
  }

  void set_time(Instant now) {
    now_ = std::max(now_, now);
    tally.advance(now_);
  }

  void schedule(Visit& visit, Duration delay, Step next) {
    visit.next = next;
    visit.appointment = agenda_.emplace(now_ + delay, &visit);
  }

  Step unschedule(Visit& visit) {
    agenda_.erase(visit.appointment);
    return visit.next;
  }

  // Acting on one change may add more.
  void deliver_changes() {
    while (!changes_.empty()) {
      for (const apf::Change& change : std::exchange(changes_, {})) {
        auto& visit = static_cast<Visit&>(*change.job);
        change.kind == apf::Change::Kind::started ? on_seated(visit) : on_preempted(visit);
      }
    }
  }

  policy::Limits limits_;
  std::deque<Station> stations_;  // By backend.
  Precedents precedents_;
  std::list<Visit> visits_;
  std::unordered_map<std::uint64_t, Visit*> streams_;
  Agenda agenda_;
  apf::Changes changes_;
  Instant now_;
  std::size_t long_running_ = 0;
};

Simulation::Simulation(config::Config config)
    : replicas_{config.gateway.replicas},
      engine_{std::make_unique<Engine>(as_one_replica(std::move(config)))} {}
Simulation::~Simulation() = default;

void Simulation::feed(const Event& event) { engine_->feed(event); }
bool Simulation::step() { return engine_->step(Instant::max()); }
const Tally& Simulation::tally() const { return engine_->tally; }
const config::Config& Simulation::config() const { return engine_->policy.config(); }

}  // namespace fairgate::simulate
