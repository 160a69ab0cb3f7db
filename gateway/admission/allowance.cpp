#include "gateway/admission/allowance.hpp"

namespace fairgate::admission {

using policy::Ruling;

Allowance::Allowance(net::Loop& loop, Owner& owner, Books& books, const policy::Bill::Order& order)
    : loop_{loop}, owner_{owner}, books_{books}, bill_{order, loop.now()}, timer_{loop, [this] {
                                                                                    on_timer();
                                                                                  }} {}

void Allowance::screen() {
  decided_ = clocks();
  const Ruling ruling = books_.locked([&] { return bill_.check(decided_); });
  if (ruling.refusal) owner_.on_limited(*ruling.refusal);
}

void Allowance::request() {
  stage_ = Stage::asking;
  ask();
}

void Allowance::meter(std::int64_t tokens) {
  metered_ = tokens;
  if (stage_ == Stage::running && !bill_.covers(tokens)) timer_.expire_at(loop_.now());
}

void Allowance::ask() {
  decided_ = clocks();
  follow(books_.locked([&] { return bill_.take(decided_); }));
}

void Allowance::follow(const Ruling& ruling) {
  if (ruling.refusal) return owner_.on_limited(*ruling.refusal);
  if (ruling.kind == Ruling::Kind::ask_again) return timer_.expire_after(ruling.delay);
  if (ruling.delay == Duration{}) return run();
  stage_ = Stage::pacing;
  timer_.expire_after(ruling.delay);
}

void Allowance::on_timer() {
  if (stage_ == Stage::pacing) return run();
  if (stage_ == Stage::running) {
    if (bill_.covers(metered_)) return;
    stage_ = Stage::asking_more;
    bill_.ask_for_more(metered_);
  }
  ask();
}

void Allowance::run() {
  if (std::exchange(stage_, Stage::running) == Stage::asking_more) return meter(metered_);
  owner_.on_allowed();
}

void Allowance::settle(std::optional<std::int64_t> tokens) {
  if (std::exchange(stage_, Stage::settled) == Stage::settled) return;
  timer_.cancel();
  if (!bill_.needs_settling(tokens)) return;
  const policy::Clocks now = clocks();
  books_.locked([&] { bill_.settle(tokens, now); });
}

policy::Clocks Allowance::clocks() const {
  const ratelimit::WallTime wall = std::chrono::system_clock::now();
  return {loop_.now(), wall, wall};
}

}  // namespace fairgate::admission
