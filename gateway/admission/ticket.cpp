#include "gateway/admission/ticket.hpp"

#include "gateway/net/prefetch.hpp"

namespace fairgate::admission {

using policy::Seating;
using Knowledge = policy::Bill::Knowledge;

Ticket::Ticket(net::Loop& loop, store::Link& link, Holder& holder)
    : loop_{loop},
      link_{link},
      holder_{holder},
      mailbox_{loop, [this] { on_news(); }},
      timer_{loop, [this] { on_wait_over(); }} {
  visitor_.mailbox = mailbox_.address();
}

// ---- Limits ----

void Ticket::screen(const Entrance& entrance, policy::Call& call) {
  entrance_ = &entrance;
  call_ = &call;
  const policy::EventLimits& events = entrance.limits.events();
  if (events.reads_body() && events.applies(call)) call.buffering = policy::Buffering::whole;
  if (open_allowance(Knowledge::head)) allowance_->screen();
}

void Ticket::request(const Entrance& entrance, const policy::Call& call, std::string_view body) {
  entrance_ = &entrance;
  call_ = &call;
  allowance_.reset();
  if (const policy::Verdict refusal = limit_event(body)) return holder_.on_refused(*refusal);
  waiting_since_ = loop_.now();
  if (open_allowance(Knowledge::whole_request)) return allowance_->request();
  on_allowed();
}

[[gnu::flatten]] bool Ticket::open_allowance(Knowledge knowledge) {
  const policy::Limits& limits = entrance_->limits;
  if (limits.all().empty()) return false;
  const config::Backend& backend = entrance_->backend.settings;
  const auto& applying = limits.applying(backend, *call_);
  if (applying.empty()) return false;
  allowance_ = std::make_unique<Allowance>(
      loop_, static_cast<Owner&>(*this), entrance_->books, link_,
      policy::Bill::Order{limits, applying, backend, *call_, knowledge});
  return true;
}

policy::Verdict Ticket::limit_event(std::string_view body) const {
  const policy::EventLimits& events = entrance_->limits.events();
  if (!events.applies(*call_)) return std::nullopt;
  const auto facts = policy::read_event(call_->request, events.reads_body() ? body : "");
  return entrance_->books.locked([&] { return events.take(*call_, facts, loop_.now()); });
}

void Ticket::on_limited(const policy::Refusal& refusal) { holder_.on_refused(refusal); }

void Ticket::on_allowed() {
  waited_ += loop_.now() - waiting_since_;
  const bool seatless = call_->hold == policy::Hold::never;
  if ((seatless || call_->upgrade) && !count_long_running()) {
    return holder_.on_refused(policy::too_many_long_running());
  }
  if (seatless || !policy::needs_seats(entrance_->backend, *call_)) return admit();
  request_seats();
}

void Ticket::prefetch() const {
  if (allowance_) net::prefetch(allowance_.get(), sizeof(Allowance));
}

void Ticket::describe_limits(http::Head& reply) {
  if (!allowance_) return;
  if (!forwarded_) allowance_->settle(std::nullopt);
  allowance_->describe(reply);
}

void Ticket::forget_paid_limits() {
  if (allowance_ && allowance_->is_paid()) allowance_.reset();
}

// ---- Seats ----

bool Ticket::count_long_running() {
  counted_long_running_ = true;
  return entrance_->long_running++ < entrance_->max_long_running;
}

void Ticket::request_seats() {
  const Entrance& entrance = *entrance_;
  const policy::Call& call = *call_;
  const apf::Verdict verdict =
      entrance.gate->with_seating(loop_, [&](Seating& seating, Instant now, apf::Changes& changes) {
        const apf::Verdict given = seating.enter(visitor_, call, entrance.lanes, now, changes);
        seats_ = visitor_.cost.width();
        return given;
      });
  if (verdict.refused()) return holder_.on_refused(refusal_of(verdict, entrance.backend, call));
  in_gate_ = true;
  waiting_ = verdict.kind == apf::Verdict::Kind::waiting;
  if (waiting_ || is_preemptible()) mailbox_.open();
  if (!waiting_) return admit();

  waiting_since_ = loop_.now();
  timer_.expire_after(entrance.backend.wait_limit(call));
}

void Ticket::admit() {
  forwarded_ = true;
  holder_.on_admitted();
}

// News from two threads may cross, or be about an earlier stay, so only the gate knows what holds.
void Ticket::on_news() {
  using State = apf::Job::State;
  const auto look = [this](Seating&, Instant, apf::Changes&) { return visitor_.state; };
  const State state =
      is_preemptible() ? entrance_->gate->with_seating(loop_, look) : State::running;
  if (state == State::running && waiting_) {
    stop_waiting();
    admit();
  } else if (state == State::preempted) {
    mailbox_.close();
    forwarded_ ? holder_.on_preempted() : requeue();
  }
}

void Ticket::on_wait_over() {
  const auto expected_wait = entrance_->gate->with_seating(
      loop_, [this](Seating& seating, Instant now, apf::Changes& changes) {
        return seating.give_up(visitor_, now, changes);
      });
  if (!expected_wait) return;  // It got its seats just in time, and the news is on its way.
  in_gate_ = false;
  stop_waiting();
  holder_.on_refused(waited_too_long(*expected_wait, entrance_->backend, *call_));
}

void Ticket::stop_waiting() {
  if (!std::exchange(waiting_, false)) return;
  waited_ += loop_.now() - waiting_since_;
  timer_.cancel();
}

bool Ticket::is_preemptible() const {
  return call_->classification && entrance_->backend.level_of(*call_).preemptible;
}

// ---- Paying, and giving back ----

void Ticket::meter(const policy::Tokens& so_far) {
  tokens_ = so_far;
  if (allowance_) allowance_->meter(weighed_tokens());
}

void Ticket::report(const policy::Tokens& total) {
  tokens_ = total;
  if (allowance_) allowance_->meter(0);
}

void Ticket::waive() {
  forwarded_ = false;
  report({});
}

void Ticket::requeue() {
  waive();
  release_seats();
  request_seats();
}

std::int64_t Ticket::weighed_tokens() const {
  if (tokens_ == policy::Tokens{}) return 0;
  return weigh(tokens_, entrance_->backend.settings.token_cost);
}

void Ticket::release_seats() {
  stop_waiting();
  mailbox_.close();
  if (!std::exchange(in_gate_, false)) return;
  const std::int64_t work = call_->demand ? weighed_tokens() : call_->cost.tokens;
  entrance_->gate->with_seating(loop_, [&](Seating& seating, Instant now, apf::Changes& changes) {
    seating.leave(visitor_, work, now, changes);
  });
}

void Ticket::release() {
  const bool forwarded = std::exchange(forwarded_, false);
  if (allowance_) allowance_->settle(forwarded ? std::optional{weighed_tokens()} : std::nullopt);
  release_seats();
  if (std::exchange(counted_long_running_, false)) --entrance_->long_running;
  if (forwarded && tokens_ != policy::Tokens{}) {
    const ratelimit::WallTime now = loop_.wall_time();
    entrance_->books.locked([&] { entrance_->books.usage.add(call_->request, tokens_, now); });
  }
}

}  // namespace fairgate::admission
