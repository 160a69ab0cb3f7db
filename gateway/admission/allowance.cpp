#include "gateway/admission/allowance.hpp"

#include "gateway/policy/limits/standing.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::admission {
namespace {

using policy::Bill;
using policy::Ruling;

class FieldsOf final : public policy::ReplyFields {
 public:
  explicit FieldsOf(http::Head& reply) : reply_{reply} {}

  char* make_room(std::size_t bytes) override { return reply_.make_room(bytes); }
  void add(std::string_view name, std::string_view value) override { reply_.add(name, value); }
  void remove(std::string_view name) override {
    std::erase_if(reply_.fields, [name](const http::Field& theirs) {
      return same_ignoring_case(theirs.name, name);
    });
  }

 private:
  http::Head& reply_;
};

}  // namespace

Allowance::Allowance(net::Loop& loop, Owner& owner, Books& books, store::Link& link,
                     const Bill::Order& order)
    : loop_{loop},
      owner_{owner},
      books_{books},
      link_{link},
      bill_{order, loop.now()},
      soon_{loop, [this] { on_wake(); }} {}

// If the body arrives in this turn, the store is never asked.
void Allowance::screen() {
  decided_ = clocks();
  const Ruling ruling = books_.locked([this] { return bill_.check(decided_); });
  if (ruling.refusal) return owner_.on_limited(*ruling.refusal);
  if (bill_.has_global() && link_.is_available()) link_.ask(*this, store::Action::look);
}

void Allowance::request() {
  stage_ = Stage::asking;
  ask();
}

void Allowance::meter(std::int64_t tokens) {
  metered_ = tokens;
  if (stage_ == Stage::running && !bill_.covers(tokens)) wake_after({});
}

// Local limits are checked before the store is asked, and taken from only after it has agreed, so
// that a caller whom one limit refuses takes nothing from another, not even for a moment.
void Allowance::ask() {
  decided_ = clocks();
  if (!bill_.has_global()) return follow(books_.locked([this] { return take_locally(); }));
  if (!link_.is_available()) return on_store_away();
  const Ruling ruling = books_.locked([this] { return bill_.check(decided_); });
  if (ruling.kind != Ruling::Kind::granted) return follow(ruling);
  link_.ask(*this, store::Action::take);
}

// Counters among millions come from memory together, once the turn's requests have all been read.
[[gnu::flatten]] Ruling Allowance::take_locally() {
  if (!std::exchange(preloaded_, true) && preload()) return Ruling{Ruling::Kind::ask_again};
  return bill_.take(decided_);
}

bool Allowance::preload() {
  bool any = false;
  for (const policy::Charge& charge : bill_.charges()) {
    const auto places = charge.uncached_places();
    if (places.empty()) [[likely]]
      continue;
    loop_.preload(std::as_bytes(places));
    any = true;
  }
  return any;
}

bool Allowance::on_store_answer() {
  decided_ = clocks();
  const bool screening = stage_ == Stage::screening;
  const Ruling ruling = books_.locked([&] {
    return screening ? bill_.check(decided_, true) : bill_.take(decided_, Bill::Source::store);
  });
  if (!screening || ruling.refusal) follow(ruling);
  return ruling.kind == Ruling::Kind::granted;
}

// A stream that has begun is not ended for the store's absence.
void Allowance::on_store_away() {
  if (stage_ == Stage::screening) return;
  decided_ = clocks();
  const auto source = stage_ == Stage::asking ? link_.fall_back() : Bill::Source::own_share;
  const Ruling ruling = books_.locked([&] { return bill_.take(decided_, source); });
  if (ruling.kind == Ruling::Kind::granted) link_.record_grant(bill_);
  follow(ruling);
}

void Allowance::follow(const Ruling& ruling) {
  if (stage_ == Stage::asking_more && bill_.covers(metered_)) return run();
  if (ruling.refusal) return owner_.on_limited(*ruling.refusal);
  delayed_ = delayed_ || ruling.delay > Duration{};
  if (ruling.kind == Ruling::Kind::ask_again) return wake_after(ruling.delay);
  if (ruling.delay == Duration{}) return run();
  stage_ = Stage::pacing;
  wake_after(ruling.delay);
}

[[gnu::noinline]] void Allowance::wake_after(Duration delay) {
  if (delay == Duration{}) return soon_.before_writes();
  if (!timer_) timer_ = std::make_unique<net::Timer>(loop_, [this] { on_wake(); });
  timer_->expire_after(delay);
}

void Allowance::on_wake() {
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

[[gnu::flatten]] void Allowance::settle(std::optional<std::int64_t> tokens) {
  if (std::exchange(stage_, Stage::settled) == Stage::settled) return;
  if (timer_) timer_->cancel();
  soon_.unlink();
  withdraw();
  if (!bill_.needs_settling(tokens)) return;
  if (bill_.has_global()) link_.record_end(bill_, tokens);
  const policy::Clocks now = clocks();
  books_.locked([&] { bill_.settle(tokens, now); });
}

[[gnu::flatten]] void Allowance::describe(http::Head& reply) const {
  FieldsOf fields{reply};
  describe_standing(bill_, {decided_, loop_.now() - decided_.steady}, fields);
}

policy::Clocks Allowance::clocks() const {
  const ratelimit::WallTime wall = loop_.wall_time();
  return {loop_.now(), wall, bill_.has_global() ? link_.store_time().value_or(wall) : wall};
}

}  // namespace fairgate::admission
