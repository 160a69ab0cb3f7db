#include "gateway/admission/gate.hpp"

#include <random>
#include <vector>

namespace fairgate::admission {

Gate::Gate(config::Protocol protocol) : seating_{protocol, std::random_device{}()} {}

void Gate::unlock_and_notify(net::Loop& loop) {
  const Instant due = seating_.scheduler().next_wake().value_or(Instant::max());
  const bool sooner = due < alarm_;
  if (sooner) alarm_ = due;

  // A visitor may be gone once the lock is released, so its address is copied before that.
  thread_local std::vector<net::Mailbox::Address> letters;
  for (const apf::Change& change : changes_) {
    letters.push_back(static_cast<Visitor*>(change.job)->mailbox);
  }
  changes_.clear();
  lock_.unlock();

  for (const net::Mailbox::Address& address : letters) address.send();
  letters.clear();
  if (sooner) {
    loop.run_at(due, [gate = weak_from_this(), &loop, due] {
      if (const auto alive = gate.lock()) alive->advance(loop, due);
    });
  }
}

void Gate::advance(net::Loop& loop, Instant due) {
  with_seating(loop, [&](policy::Seating& seating, Instant now, apf::Changes& changes) {
    if (alarm_ == due) alarm_ = Instant::max();
    seating.scheduler().advance(now, changes);
  });
}

}  // namespace fairgate::admission
