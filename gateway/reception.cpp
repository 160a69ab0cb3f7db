#include "gateway/reception.hpp"

#include <sys/eventfd.h>

#include <algorithm>

#include "gateway/faults.hpp"
#include "gateway/fields.hpp"
#include "gateway/log.hpp"
#include "gateway/policy/errors.hpp"
#include "gateway/process.hpp"
#include "gateway/shedding.hpp"

namespace fairgate::gateway {
namespace {

using namespace std::chrono_literals;

// Past these, a connection is closed without a word.
constexpr std::size_t max_waiting = 32;
constexpr std::size_t max_refusing = 32;
constexpr std::size_t reserve_descriptors = 16;
// Those above, the admin listener's connections, probes and files.
constexpr std::size_t other_descriptors = 256;

// A look for idle connections that finds none is not repeated at once.
constexpr Duration shedding_pause = 100ms;

constexpr config::Timeouts refusal_timeouts{.head = 2s, .handshake = 2s, .stall = 2s, .idle = 2s};

// Answers a request on a connection that has no place.
class TurnAway final : public net::Resident, public http::Stream::Handler {
 public:
  TurnAway(net::Loop& loop, http::StreamPtr stream, policy::Dialect dialect)
      : Resident{loop}, stream_{std::move(stream)}, dialect_{dialect} {}

 private:
  void on_head(http::HeadPtr /*head*/) override {
    const policy::Refusal refusal = too_many_connections();
    const std::string body = policy::error_body(dialect_, refusal);
    policy::Call call;
    call.dialect = dialect_;
    http::Head reply;
    describe_refusal(reply, refusal, call);
    reply.has_body = true;
    reply.content_length = body.size();
    stream_->send_head(reply);
    stream_->send_data(body);
    stream_->send_end(nullptr);
    leave();
  }
  void on_data(std::string_view /*data*/) override {}
  void on_end(http::HeadPtr /*trailers*/) override {}
  void on_drained() override {}
  void on_fault(const http::Fault& /*fault*/) override { leave(); }

  void leave() {
    stream_.reset();
    dispose();
  }

  http::StreamPtr stream_;
  policy::Dialect dialect_;
};

}  // namespace

Reception::Reception(State& state, std::list<Worker>& workers)
    : state_{state}, workers_{workers}, descriptors_{raise_descriptor_limit()} {
  static_cast<void>(take_reserve());
}

void Reception::receive(http::Accepted accepted) {
  last_arrival_ = loop().now();
  if (has_room()) return hand_over(std::move(accepted));
  const std::string address = accepted.peer.ip();
  if (!may_shed_for(address) || !make_waiting_room(address)) return refuse(std::move(accepted));
  make_room(address);
  waiting_.push_back(std::move(accepted));
}

// A hoarder finds nothing to close where another address would, so it pauses only itself.
bool Reception::may_shed_for(const std::string& address) const {
  return loop().now() >= next_shedding_ || (only_paused_ && *only_paused_ != address);
}

// An address that has nobody waiting takes the place of the last in line.
bool Reception::make_waiting_room(const std::string& address) {
  if (waiting_.size() < max_waiting) return true;
  const auto is_own = [&address](const http::Accepted& each) { return each.peer.ip() == address; };
  if (std::ranges::any_of(waiting_, is_own)) return false;
  refuse(std::move(waiting_.back()));
  waiting_.pop_back();
  return true;
}

// A client's connection may need one to an upstream as well.
std::size_t Reception::limit() const {
  const std::size_t stated = state_.snapshot()->gateway().bounds.connections;
  if (stated != 0) return stated;
  return (descriptors_ - std::min(other_descriptors, descriptors_ / 2)) / 2;
}

bool Reception::has_room() {
  return state_.connections < limit() && (!reserve_.empty() || take_reserve());
}

// Succeeds only if as many again are left over.
bool Reception::take_reserve() {
  while (reserve_.size() < 2 * reserve_descriptors) {
    if (reserve_.emplace_back(eventfd(0, EFD_CLOEXEC))) continue;
    reserve_.clear();
    return false;
  }
  reserve_.resize(reserve_descriptors);
  return true;
}

void Reception::on_out_of_descriptors() {
  if (!reserve_.empty()) ++state_.lifecycle.descriptor_shortages;
  reserve_.clear();
  if (loop().now() >= next_shedding_) make_room({});
}

void Reception::make_room(const std::string& newcomer_address) {
  if (workers_shedding_ > 0) return;
  workers_shedding_ = workers_.size();
  shedding_for_ = newcomer_address;
  for (Worker& worker : workers_) {
    worker.loop.post([this, &worker, newcomer_address] {
      const std::size_t shed = shed_idle_connections(worker.loop, newcomer_address);
      state_.lifecycle.shed_connections += shed;
      // They give up their places at the end of this turn.
      worker.loop.run_at(worker.loop.now(),
                         [this, shed] { loop().post([this, shed] { on_shed(shed); }); });
    });
  }
}

void Reception::on_shed(std::size_t connections) {
  shed_ += connections;
  if (--workers_shedding_ > 0) return;
  if (std::exchange(shed_, 0) == 0) {
    only_paused_ = loop().now() >= next_shedding_ ? std::optional{shedding_for_} : std::nullopt;
    next_shedding_ = loop().now() + shedding_pause;
  }
  for (http::Accepted& accepted : std::exchange(waiting_, {})) receive(std::move(accepted));
}

void Reception::hand_over(http::Accepted accepted) {
  Worker& worker = *std::ranges::min_element(
      workers_, {}, [](const Worker& candidate) { return candidate.connections.load(); });
  accepted.slot = count_in(state_.connections, worker.connections);
  worker.loop.post([&worker, moved = std::make_shared<http::Accepted>(std::move(accepted))] {
    new http::Http1Server{worker.loop, worker, std::move(*moved),
                          worker.snapshot->gateway().timeouts};
  });
}

void Reception::refuse(http::Accepted accepted) {
  ++state_.lifecycle.refused_connections;
  if (loop().now() >= next_warning_) {
    next_warning_ = loop().now() + 1min;
    log::warning("refusing connections: {} are open and busy; raise {}", state_.connections.load(),
                 reserve_.empty() ? "the limit on open files"
                                  : "bounds.connections, or the limit on open files if it is 0");
  }
  if (refusing_ == max_refusing) return;
  accepted.slot = count_in(refusing_);
  (new http::Http1Server{loop(), *this, std::move(accepted), refusal_timeouts})->drain();
}

http::Stream::Handler& Reception::serve(http::StreamPtr stream, const http::Peer& /*peer*/) {
  return *new TurnAway{loop(), std::move(stream), workers_.front().snapshot->policy.dialect()};
}

}  // namespace fairgate::gateway
