#include "gateway/store/link.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <random>

namespace fairgate::store {
namespace {

using namespace std::chrono_literals;
using policy::Charge;
using ratelimit::Meter;
using Kind = ratelimit::Rule::Kind;

constexpr Duration renewal_interval = 1s;
constexpr Duration retry_step = 50ms;
constexpr std::size_t most_retry_steps = 10;
// Of changes, and of askers. It keeps one script from holding up the store's other clients.
constexpr std::size_t batch_limit = 256;

std::string random_name() {
  std::random_device device;
  return fmt::format("{:08x}{:08x}", device(), device());
}

// A bucket is spent at once; slots and quotas are held until the request ends.
Entry entry_for(const Charge& charge, double amount) {
  const bool bucket = charge.measure.is(Kind::bucket);
  return {.counter = {charge.limit.share(charge.measure), charge.period, std::string{charge.key}},
          .held = bucket ? 0 : amount,
          .spent = bucket ? amount : 0,
          .ceiling = charge.ceiling,
          .shadow = charge.measure.shadow};
}

bool is_for_store(const Charge& charge) {
  return charge.measure.global && (charge.amount > 0 || charge.measure.of_tokens);
}

}  // namespace

Link::Link(net::Loop& loop, admission::Books& books, bool restores)
    : loop_{loop},
      books_{books},
      restores_{restores},
      worker_{random_name()},
      flusher_{loop, [this] { flush(); }},
      timer_{loop, [this] { on_timer(); }} {}

Link::~Link() {
  if (connection_ != nullptr) connection_->close();
}

void Link::configure(std::shared_ptr<Site> site, const policy::Limits& limits) {
  replicas_ = limits.replicas();
  quotas_.clear();
  for (const auto& measure : limits.measures()) {
    if (measure->global && measure->is(Kind::quota)) quotas_.push_back(measure);
  }
  if (shards_to_restore_ > 0) shards_to_restore_ = quotas_.size() * Meter::shard_count;
  if (site == site_) return;

  site_ = std::move(site);
  failures_ = 0;
  drop_connection();
  if (!site_) return;
  state_ = State::starting;
  connect();
}

policy::Bill::Source Link::fall_back() {
  if (site_) ++site_->decided_without;
  const bool refuse = site_ && site_->settings.on_failure == config::Store::OnFailure::refuse;
  return refuse ? policy::Bill::Source::nobody : policy::Bill::Source::own_share;
}

std::optional<ratelimit::WallTime> Link::store_time() const {
  if (!clock_offset_) return std::nullopt;
  return ratelimit::WallTime{loop_.now().time_since_epoch() + *clock_offset_};
}

void Link::ask(Asker& asker, Action action) {
  asker.action_ = action;
  waiting_.push_back(asker);
  flusher_.this_turn();
}

void Link::record_grant(const policy::Bill& bill) {
  for (const Charge& charge : bill.charges()) {
    if (!charge.measure.global || charge.granted == 0) continue;
    const Entry entry = entry_for(charge, charge.granted);
    arrears_.add(entry.counter, entry.held, entry.spent);
  }
}

void Link::record_end(const policy::Bill& bill, std::optional<std::int64_t> tokens) {
  for (const Charge& charge : bill.charges()) {
    if (!charge.measure.global) continue;
    const Entry undo = entry_for(charge, -charge.taken);
    const double spent = undo.spent + charge.final_amount(tokens);
    if (undo.held != 0 || spent != 0) arrears_.add(undo.counter, undo.held, spent);
  }
  flusher_.this_turn();
}

// ---- The connection ----

void Link::on_timer() { state_ == State::ready ? send_batch() : connect(); }

void Link::connect() {
  const std::vector<net::SocketAddress> addresses = site_->addresses();
  if (addresses.empty()) return on_failure("its name has no address");
  Valkey::open(connection_, loop_, *site_, addresses[failures_ % addresses.size()],
               [this](std::string_view cause) { on_failure(cause); });
  const Duration patience = opening_patience(*site_);
  connection_->send({"SCRIPT", "LOAD", batch_script}, patience,
                    [this](std::string_view id) { script_id_ = id; });
  connection_->send({"EVAL", hello_script, "0", worker_, std::to_string(++generation_)}, patience,
                    [this, sent = loop_.now()](std::string_view reply) { on_hello(reply, sent); });
}

void Link::on_hello(std::string_view reply, Instant sent) {
  Unpacker hello{reply};
  if (hello.left() != 2 * sizeof(double)) return on_failure("its answer is not the script's");
  clock_offset_ = hello.time().time_since_epoch() - sent.time_since_epoch();
  catch_up(static_cast<std::int64_t>(hello.number()));
  state_ = State::ready;
  // Requests that a stop cuts off have been settled by then, and pay like any other.
  connection_->before_stop([this] {
    while (!arrears_.empty()) send_batch();
  });
  send_batch(totals_heard());
  flush();
}

void Link::on_failure(std::string_view cause) {
  // The first requests wait while a name's other addresses are tried.
  if (++failures_ < site_->addresses().size() && state_ == State::starting) {
    if (connection_ != nullptr) connection_->close();
    return connect();
  }
  site_->note_failure(cause);
  drop_connection();
  timer_.expire_after(retry_step * static_cast<int>(std::min(failures_ - 1, most_retry_steps)));
}

void Link::drop_connection() {
  if (connection_ != nullptr) connection_->close();
  state_ = State::away;
  timer_.cancel();
  for (auto batch = unanswered_.rbegin(); batch != unanswered_.rend(); ++batch) {
    waiting_.splice(waiting_.begin(), batch->askers);
  }
  while (!waiting_.empty()) {
    Asker& asker = waiting_.front();
    asker.withdraw();
    asker.on_store_away();
  }
}

void Link::catch_up(std::int64_t last_applied) {
  for (const Batch& batch : unanswered_) {
    // What was applied is only asked about, so that it is known if the store should lose it.
    const bool applied = batch.number <= last_applied;
    for (const Entry& change : std::span{batch.entries}.first(batch.groups.front().size)) {
      arrears_.add(change.counter, 0, applied ? 0 : change.spent);
    }
  }
  unanswered_.clear();
  arrears_.hold_anew();
  books_.locked([this] {
    arrears_.cap_buckets([this](const CounterId& bucket) {
      const ratelimit::Counter* own = local_counter(bucket);
      return own != nullptr ? own->used / replicas_ : 0;
    });
  });
  if (restores_ && last_applied < 0) shards_to_restore_ = quotas_.size() * Meter::shard_count;
}

std::vector<Entry> Link::totals_heard() const {
  std::vector<Entry> totals;
  for (const Heard& heard : heard_) {
    for (const Entry& entry : heard.entries) {
      if (!entry.counter.measure->is(Kind::quota)) continue;
      totals.push_back({.counter = entry.counter,
                        .settled = entry.settled,
                        .settled_as_of = entry.settled_as_of});
    }
  }
  return totals;
}

// An entry that changes nothing still carries what was settled.
void Link::restore_some() {
  std::vector<ratelimit::Counter> counters;
  while (shards_to_restore_ > 0 && arrears_.empty()) {
    --shards_to_restore_;
    const auto& quota = quotas_[shards_to_restore_ / Meter::shard_count];
    counters.clear();
    books_.locked([&] {
      quota->meter->copy_shard(shards_to_restore_ % Meter::shard_count, moment(), counters);
    });
    for (const ratelimit::Counter& counter : counters) {
      const auto period = span_of(quota->rule.period, ratelimit::start_of(counter.period));
      arrears_.add({quota, period, std::string{counter.key.text()}}, 0, 0);
    }
  }
}

// ---- Batches ----

// Arrears that do not fit follow batch by batch, as the answers come.
void Link::flush() {
  if (state_ != State::ready) return;
  restore_some();
  if (!arrears_.empty()) send_batch();
  while (!waiting_.empty()) send_batch();
}

void Link::send_batch(std::vector<Entry> totals) {
  const std::size_t total_count = totals.size();
  Batch& batch = unanswered_.emplace_back();
  batch.number = ++batches_;
  batch.entries = std::move(totals);
  arrears_.take(batch_limit, batch.entries);
  batch.groups.push_back({Action::change, batch.entries.size()});
  while (!waiting_.empty() && batch.groups.size() <= batch_limit) {
    add_group(batch, waiting_.front());
  }
  books_.locked([&] {
    for (Entry& entry : std::span{batch.entries}.subspan(total_count)) {
      if (!entry.counter.measure->is(Kind::quota)) continue;
      if (const ratelimit::Counter* known = local_counter(entry.counter)) {
        entry.settled = known->settled;
        entry.settled_as_of = known->as_of;
      }
    }
  });

  packed_.clear();
  auto entry = batch.entries.cbegin();
  for (const auto& [action, size] : batch.groups) {
    pack_group(packed_, action, size);
    for (std::size_t i = 0; i < size; ++i) pack_entry(packed_, *entry++);
  }
  batch.sent = std::chrono::steady_clock::now();
  const Duration timeout = site_->settings.timeout;
  const Duration deadline = (batch.sent + timeout).time_since_epoch() + clock_offset_.value_or(0s);
  connection_->send({"EVALSHA", script_id_, "0", worker_, std::to_string(generation_),
                     std::to_string(batch.number), std::to_string(deadline / 1us), packed_},
                    timeout, [this](std::string_view reply) { on_reply(reply); });
  timer_.expire_after(renewal_interval);
}

void Link::add_group(Batch& batch, Asker& asker) {
  asker.withdraw();
  asker.group_ = batch.groups.size();
  batch.askers.push_back(asker);
  Group& group = batch.groups.emplace_back(Group{asker.action_});
  for (const Charge& charge : asker.bill().charges()) {
    if (!is_for_store(charge)) continue;
    batch.entries.push_back(entry_for(charge, charge.amount));
    ++group.size;
  }
}

void Link::on_reply(std::string_view reply) {
  Batch& batch = unanswered_.front();
  Unpacker results{reply};
  if (results.left() != (1 + 2 * batch.entries.size()) * sizeof(double)) {
    return on_failure("its answer is not the script's");
  }
  failures_ = 0;
  if (!site_->is_up()) site_->note_success();
  const ratelimit::WallTime time = results.time();
  clock_offset_ = time.time_since_epoch() - batch.sent.time_since_epoch();
  learn(batch, results, time);

  std::span<const Entry> entries = batch.entries;
  for (std::size_t index = 0; index < batch.groups.size(); ++index) {
    const auto [action, size] = batch.groups[index];
    const bool still_waits = !batch.askers.empty() && batch.askers.front().group_ == index;
    answer(still_waits ? &batch.askers.front() : nullptr, action, entries.first(size), results);
    entries = entries.subspan(size);
  }
  while (!heard_.empty() && heard_.front().last_sent < batch.number) heard_.pop_front();
  if (!quotas_.empty()) heard_.push_back({batches_, std::move(batch.entries)});
  unanswered_.pop_front();
  flusher_.this_turn();
}

void Link::learn(Batch& batch, Unpacker results, ratelimit::WallTime time) {
  books_.locked([&] {
    for (Entry& entry : batch.entries) {
      static_cast<void>(results.number());
      const double settled = entry.settled = results.number();
      entry.settled_as_of = time.time_since_epoch();
      const policy::Measure& measure = *entry.counter.measure;
      ratelimit::Counter* known = measure.is(Kind::quota) ? local_counter(entry.counter) : nullptr;
      if (known == nullptr || settled < known->settled) continue;
      if (measure.durable && settled > known->settled) measure.meter->mark_changed(*known);
      known->settled = settled;
      known->used = std::max(known->used, settled);
      known->as_of = time.time_since_epoch();
    }
  });
}

// What the store has granted follows from what was in use, by the same rule as in the script.
void Link::answer(Asker* asker, Action action, std::span<const Entry> entries, Unpacker& results) {
  thread_local std::vector<double> used;
  used.clear();
  bool granted = action == Action::take;
  for (const Entry& entry : entries) {
    used.push_back(results.number());
    static_cast<void>(results.number());
    granted = granted && (used.back() <= entry.ceiling || entry.shadow);
  }
  if (granted) {
    for (const Entry& entry : entries) arrears_.note_held(entry.counter, entry.held);
  }
  if (asker != nullptr) {
    asker->withdraw();
    auto next = used.begin();
    for (Charge& charge : asker->bill().charges()) {
      if (is_for_store(charge)) charge.used = *next++;
    }
    if (asker->on_store_answer()) return;
  }
  for (std::size_t i = 0; granted && i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    arrears_.add(entry.counter, -entry.held, used[i] <= entry.ceiling ? -entry.spent : 0);
  }
}

ratelimit::Moment Link::moment() const {
  return {loop_.now(), store_time().value_or(ratelimit::WallTime{})};
}

ratelimit::Counter* Link::local_counter(const CounterId& counter) const {
  return counter.measure->meter->find(counter.key, counter.period.first, moment());
}

}  // namespace fairgate::store
