#include "gateway/admission/ticket.hpp"

namespace fairgate::admission {

using policy::Seating;

Ticket::Ticket(net::Loop& loop, Holder& holder)
    : loop_{loop},
      holder_{holder},
      mailbox_{loop, [this](int news) { on_news(static_cast<apf::Change::Kind>(news)); }},
      timer_{loop, [this] { on_wait_over(); }} {
  visitor_.mailbox = mailbox_.address();
}

void Ticket::request(const Entrance& entrance, const policy::Call& call) {
  entrance_ = &entrance;
  call_ = &call;
  if ((call.hold == policy::Hold::never || call.upgrade) && !count_long_running()) {
    return holder_.on_refused(policy::too_many_long_running());
  }
  if (call.hold == policy::Hold::never) return holder_.on_admitted();
  if (!policy::needs_seats(entrance.backend, call)) return holder_.on_admitted();

  const apf::Verdict verdict =
      entrance.gate->with_seating(loop_, [&](Seating& seating, Instant now, apf::Changes& changes) {
        const apf::Verdict given = seating.enter(visitor_, call, entrance.lanes, now, changes);
        seats_ = visitor_.cost.width();
        return given;
      });
  if (verdict.refused()) return holder_.on_refused(refusal_of(verdict, entrance.backend, call));
  in_gate_ = true;
  if (verdict.kind == apf::Verdict::Kind::running) return holder_.on_admitted();

  waiting_ = true;
  waiting_since_ = loop_.now();
  mailbox_.open();
  timer_.expire_after(entrance.backend.wait_limit(call));
}

bool Ticket::count_long_running() {
  counted_long_running_ = true;
  return entrance_->long_running++ < entrance_->max_long_running;
}

void Ticket::on_news(apf::Change::Kind news) {
  if (news != apf::Change::Kind::started) return;
  stop_waiting();
  holder_.on_admitted();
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
  mailbox_.close();
  timer_.cancel();
}

void Ticket::release_seats() {
  stop_waiting();
  if (!std::exchange(in_gate_, false)) return;
  entrance_->gate->with_seating(loop_,
                                [this](Seating& seating, Instant now, apf::Changes& changes) {
                                  seating.leave(visitor_, visitor_.cost.tokens, now, changes);
                                });
}

void Ticket::release() {
  release_seats();
  if (std::exchange(counted_long_running_, false)) --entrance_->long_running;
}

}  // namespace fairgate::admission
