#include "gateway/store/archive.hpp"

#include <cmath>

#include "gateway/log.hpp"

namespace fairgate::store {
namespace {

using namespace std::chrono_literals;
using ratelimit::Span;

constexpr Duration flush_interval = 500ms;
constexpr std::int64_t kept_hours = std::int64_t{400} * 24;
constexpr std::int64_t token_rows_on_disk = 10'000'000;
constexpr std::int64_t token_rows_in_memory = 200'000;

// Times are hours since 1970.
constexpr Database::Format format{1, R"(
  CREATE TABLE quotas (
    name TEXT, field TEXT, first INTEGER, past INTEGER, key TEXT, used INTEGER,
    PRIMARY KEY (past, name, field, first, key)) WITHOUT ROWID;
  CREATE TABLE tokens (
    hour INTEGER, user TEXT, groups TEXT, model TEXT,
    requests INTEGER, input INTEGER, cached_input INTEGER, output INTEGER,
    PRIMARY KEY (hour, user, groups, model)) WITHOUT ROWID;
)"};

ratelimit::Hour this_hour() {
  return span_of(ratelimit::Period::hour, std::chrono::system_clock::now()).first;
}

// After an edit of the period's length, running rows of the old length become rows of the new one.
// Left as they are, they would count again at every start until the old period ends.
void move_to_running_period(Database& database, const policy::Measure& quota) {
  const ratelimit::Hour hour = this_hour();
  const Span period = span_of(quota.rule.period, ratelimit::start_of(hour));
  const std::string of_old_length =
      " FROM quotas WHERE name = ?1 AND field = ?2 AND first <= ?3 AND past > ?3"
      " AND (first, past) != (?4, ?5)";
  const auto run = [&](const std::string& sql) {
    Statement{database, sql}.with(quota.limit, quota.field, hour, period.first, period.end).step();
  };
  database.transact([&] {
    run("INSERT INTO quotas SELECT name, field, ?4, ?5, key, used" + of_old_length +
        " ON CONFLICT DO UPDATE SET used = max(used, excluded.used)");
    run("DELETE" + of_old_length);
  });
}

}  // namespace

Archive::Archive(const std::string& folder, admission::Books& books)
    : books_{books},
      max_token_rows_{folder.empty() ? token_rows_in_memory : token_rows_on_disk},
      database_{folder, "usage.sqlite", format} {
  timer_.expire_after(flush_interval);
  thread_.emplace(loop_, "disk");
}

Archive::~Archive() {
  thread_.reset();
  failing_ = false;  // So that a last failure is logged.
  flush();
}

// Nobody else can reach a new meter yet. If the period's length was edited, a row of the old length
// counts for the period that is running.
void Archive::restore(const policy::Limits& limits) {
  const std::lock_guard lock{lock_};
  flush();
  const ratelimit::Moment now{std::chrono::steady_clock::now(), std::chrono::system_clock::now()};
  Statement rows{database_,
                 "SELECT key, used FROM quotas "
                 "WHERE name = ?1 AND field = ?2 AND first <= ?3 AND past > ?3"};
  for (const auto& measure : limits.measures()) {
    const auto known = followed_.find({measure->limit, measure->field});
    if (!measure->durable) continue;
    if (known != followed_.end() && known->second->meter == measure->meter) continue;
    const Span period = span_of(measure->rule.period, now.wall);
    for (rows.with(measure->limit, measure->field, this_hour()); rows.step();) {
      ratelimit::Counter* counter = measure->meter->find(rows.text(0), period.first, now);
      if (counter == nullptr) continue;
      counter->used = std::max(counter->used, static_cast<double>(rows.integer(1)));
      counter->settled = counter->used;
    }
  }
}

void Archive::follow(const policy::Limits& limits) {
  const std::lock_guard lock{lock_};
  for (const auto& measure : limits.measures()) {
    if (!measure->durable) continue;
    const auto before = std::exchange(followed_[{measure->limit, measure->field}], measure);
    if (before && before->rule.period == measure->rule.period) continue;
    try {
      move_to_running_period(database_, *measure);
    } catch (const std::runtime_error& error) {
      ++errors_;
      log::error("cannot write the period of the RateLimit {}: {}", measure->limit, error.what());
    }
  }
}

std::vector<UseRow> Archive::quotas(Span overlapping, std::size_t max_rows) {
  const std::lock_guard lock{lock_};
  flush();
  Statement query{database_,
                  "SELECT name, field, key, first, past, used FROM quotas "
                  "WHERE past > ?1 AND first < ?2 AND used > 0 ORDER BY used DESC LIMIT ?3"};
  std::vector<UseRow> rows;
  query.with(overlapping.first, overlapping.end, static_cast<std::int64_t>(max_rows));
  while (query.step()) {
    const Span period{static_cast<ratelimit::Hour>(query.integer(3)),
                      static_cast<ratelimit::Hour>(query.integer(4))};
    rows.push_back({query.text(0), query.text(1), query.text(2), period, query.integer(5)});
  }
  return rows;
}

std::vector<TokenRow> Archive::tokens(Span within, TokenSplit split, std::size_t max_rows) {
  const std::lock_guard lock{lock_};
  flush();
  Statement query{database_, R"(
    SELECT iif(?3, user, ''), coalesce(team.value, ''), iif(?5, model, ''),
           total(requests), total(input), total(cached_input), total(output)
    FROM tokens LEFT JOIN json_each(iif(?4, groups, '[]')) AS team
    WHERE hour >= ?1 AND hour < ?2
    GROUP BY 1, 2, 3 ORDER BY total(input) + total(output) DESC, 1, 2, 3 LIMIT ?6)"};
  query.with(within.first, within.end, split.by_user, split.by_group, split.by_model,
             static_cast<std::int64_t>(max_rows));
  std::vector<TokenRow> rows;
  while (query.step()) {
    const policy::Tokens tokens{query.integer(4), query.integer(5), query.integer(6)};
    rows.push_back({query.text(0), query.text(1), query.text(2), query.integer(3), tokens});
  }
  return rows;
}

void Archive::on_timer() {
  timer_.expire_after(flush_interval);
  const std::lock_guard lock{lock_};
  flush();
}

void Archive::flush() {
  collect();
  if (unwritten_quotas_.empty() && unwritten_tokens_.empty()) return;
  try {
    database_.transact([this] { write(); });
  } catch (const std::runtime_error& error) {
    ++errors_;
    if (!std::exchange(failing_, true)) {
      log::error("cannot write usage, which is kept in memory meanwhile: {}", error.what());
    }
    return;
  }
  unwritten_quotas_.clear();
  unwritten_tokens_.clear();
  if (std::exchange(failing_, false)) log::info("usage is being written again");
}

void Archive::collect() {
  for (auto entry = followed_.begin(); entry != followed_.end();) {
    const auto& [name, measure] = *entry;
    const bool retired = measure.use_count() == 1 && measure->meter.use_count() == 1;
    const auto& meter = measure->meter;
    for (ratelimit::Counter& counter : books_.locked([&] { return meter->take_changed(); })) {
      const Span period = span_of(measure->rule.period, ratelimit::start_of(counter.period));
      // A request that outlasts an edit of the period settles a counter that has been carried over.
      if (period.first != counter.period) continue;
      unwritten_quotas_[{name, period.first, period.end, std::string{counter.key.text()}}] =
          std::llround(measure->global ? counter.settled : counter.used);
    }
    entry = retired ? followed_.erase(entry) : std::next(entry);
  }
  for (const policy::UsageRow& row : books_.locked([this] { return books_.usage.take(); })) {
    auto& [requests, tokens] = unwritten_tokens_[{row.hour, row.user, row.groups, row.model}];
    requests += row.requests;
    tokens = {tokens.input + row.tokens.input, tokens.cached_input + row.tokens.cached_input,
              tokens.output + row.tokens.output};
  }
  while (std::ssize(unwritten_tokens_) > token_rows_in_memory) {
    unwritten_tokens_.erase(unwritten_tokens_.begin());
  }
}

void Archive::write() {
  Statement set_quota{database_, "REPLACE INTO quotas VALUES (?1, ?2, ?3, ?4, ?5, ?6)"};
  for (const auto& [id, used] : unwritten_quotas_) {
    const auto& [name, first, end, key] = id;
    set_quota.with(name.first, name.second, first, end, key, used).step();
  }
  Statement add_tokens{database_, R"(
    INSERT INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE
    SET requests = requests + ?5, input = input + ?6, cached_input = cached_input + ?7,
        output = output + ?8)"};
  for (const auto& [id, sums] : unwritten_tokens_) {
    const auto& [hour, user, groups, model] = id;
    const auto& [requests, tokens] = sums;
    add_tokens
        .with(hour, user, groups, model, requests, tokens.input, tokens.cached_input, tokens.output)
        .step();
  }
  prune();
}

void Archive::prune() {
  const Instant now = std::chrono::steady_clock::now();
  if (now < next_pruning_) return;
  next_pruning_ = now + 1h;
  const std::int64_t oldest = this_hour() - kept_hours;
  Statement{database_, "DELETE FROM quotas WHERE past < ?1"}.with(oldest).step();
  Statement{database_, R"(
    DELETE FROM tokens WHERE hour < max(?1, coalesce(
      (SELECT hour FROM tokens ORDER BY hour DESC LIMIT 1 OFFSET ?2), 0)))"}
      .with(oldest, max_token_rows_)
      .step();
}

}  // namespace fairgate::store
