#include "gateway/upstream/monitor.hpp"

#include <functional>

#include "gateway/log.hpp"
#include "gateway/policy/probing.hpp"
#include "gateway/upstream/fetch.hpp"

namespace fairgate::upstream {
namespace {

using namespace std::chrono_literals;

constexpr Duration tick_interval = 250ms;
constexpr Duration answer_time = 3s;
constexpr std::size_t max_answer_bytes = 16 * config::mebibyte;

policy::ProbeAnswer answer_of(const Fetched& fetched) {
  return {fetched.head ? fetched.head->status : 0, fetched.body};
}

// The seats are read under the gate's lock, as a reload does, so that an old figure never wins.
void update_seats(gateway::BackendState& backend, net::Loop& loop) {
  backend.gate->with_seating(loop,
                             [&](policy::Seating& seating, Instant now, apf::Changes& changes) {
                               seating.set_seats(backend.fleet.seats(), now, changes);
                             });
}

}  // namespace

// The questions to one server.
class Monitor::Watch : public std::enable_shared_from_this<Watch> {
 public:
  Watch(Pool& pool, const gateway::Backend& backend)
      : pool_{pool}, backend_{backend.state}, check_{backend.policy.settings.protocol} {}

  void tick(const config::Gateway& gateway, const config::Backend& settings,
            const Fleet::Contact& contact) {
    timeouts_ = gateway.timeouts;
    if (check_.is_due(contact.server.health, backend_->fleet.size() == 1, loop().now())) {
      ask(contact, check_.path(), &Watch::on_health);
    }
    if (settings.seats.kind != config::Seats::Kind::automatic) return;
    survey_.set_replicas(gateway.replicas);
    report_engine(contact.server);
    survey(contact);
  }

 private:
  using Hear = void (Watch::*)(const Fleet::Contact&, const Fetched&);

  [[nodiscard]] net::Loop& loop() const { return pool_.loop(); }

  void ask(const Fleet::Contact& contact, std::string_view path, Hear hear) {
    FetchRequest request{.target = std::string{path},
                         .fields = {{"User-Agent", "fairgate-probe"}},
                         .timeout = answer_time,
                         .max_reply_bytes = max_answer_bytes};
    if (!contact.key.empty()) request.fields.emplace_back("Authorization", "Bearer " + contact.key);
    fetch(pool_, contact.endpoint, timeouts_, request,
          [self = shared_from_this(), hear, contact](const Fetched& fetched) {
            std::invoke(hear, *self, contact, fetched);
            update_seats(*self->backend_, self->loop());
          });
  }

  void survey(const Fleet::Contact& contact) {
    const auto path = survey_.next(contact.server.health, own_load(contact), loop().now());
    if (path) ask(contact, *path, &Watch::on_load);
  }

  // Seats are counted for the whole backend, so the server is given its part of them.
  [[nodiscard]] policy::OwnLoad own_load(const Fleet::Contact& contact) const {
    const double open = backend_->fleet.open_on(contact.server.id);
    const apf::Load all =
        backend_->gate->with_seating(loop(), [](policy::Seating& seating, Instant, apf::Changes&) {
          return seating.scheduler().load();
        });
    if (all.executing == 0) return {open, open};
    return {open, open * static_cast<double>(all.seats) / static_cast<double>(all.executing)};
  }

  void on_health(const Fleet::Contact& contact, const Fetched& fetched) {
    const policy::ProbeAnswer answer = answer_of(fetched);
    const auto health = check_.hear(answer, loop().now());
    if (!health) return;
    backend_->fleet.report_check(contact, *health,
                                 fetched.head
                                     ? fmt::format("{} answers {}", check_.path(), answer.status)
                                     : fetched.failure);
  }

  void on_load(const Fleet::Contact& contact, const Fetched& fetched) {
    survey_.hear(answer_of(fetched), own_load(contact), loop().now());
    report_engine(contact.server);
    if (!survey_.has_concluded()) survey(contact);  // Until it has, the seats are only a guess.
  }

  void report_engine(const ServerReport& server) {
    if (!survey_.has_concluded()) return;
    const auto seats = survey_.seats();
    backend_->fleet.report_engine(server.id, seats, survey_.load());
    if (std::exchange(reports_, seats.has_value()) == seats.has_value()) return;
    if (seats) {
      log::info("{} reports its {}, so seats: auto starts it at {}", server.name,
                survey_.load() ? "load" : "slots", *seats);
    } else {
      log::info(
          "{} reports no slots or queue; with no server that does, seats: auto means {}. Set "
          "seats to what it can run at once",
          server.name, policy::unreported_seats);
    }
  }

  Pool& pool_;
  std::shared_ptr<gateway::BackendState> backend_;
  config::Timeouts timeouts_;
  policy::HealthCheck check_;
  policy::Survey survey_;
  std::optional<bool> reports_;  // As last logged.
};

Monitor::Monitor(const gateway::State& state, net::Loop& loop)
    : state_{state}, pool_{loop}, timer_{loop, [this] { tick(); }} {
  timer_.expire_after(0s);
}

void Monitor::tick() {
  const auto snapshot = state_.snapshot();
  Watches kept;
  for (const gateway::Backend& backend : snapshot->backends) {
    update_seats(*backend.state, pool_.loop());
    for (const Fleet::Contact& contact : backend.state->fleet.contacts()) {
      const Watches::key_type key{backend.state.get(), contact.server.id};
      const auto found = watches_.find(key);
      kept[key] = found != watches_.end() ? found->second : std::make_shared<Watch>(pool_, backend);
      kept[key]->tick(snapshot->gateway(), backend.policy.settings, contact);
    }
  }
  watches_ = std::move(kept);
  timer_.expire_after(tick_interval);
}

}  // namespace fairgate::upstream
