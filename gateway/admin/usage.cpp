#include "gateway/admin/usage.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "gateway/admin/usage_text.hpp"
#include "gateway/policy/text.hpp"
#include "gateway/policy/url.hpp"
#include "gateway/store/scripts.hpp"
#include "gateway/store/valkey.hpp"

namespace fairgate::admin {
namespace {

using namespace std::chrono_literals;
using ratelimit::Span;
using store::UseRow;
using Kind = ratelimit::Rule::Kind;

constexpr std::size_t max_rows = 20'000;  // Of the limits, and of each table of tokens.
constexpr Duration scan_patience = 5s;
constexpr std::string_view plain_text = "text/plain; charset=utf-8";

struct Wish {
  std::optional<Span> period;
  std::vector<store::TokenSplit> splits{{.by_user = true}, {.by_group = true}, {.by_model = true}};
  bool csv = false;
};

std::optional<store::TokenSplit> read_split(std::string_view names) {
  store::TokenSplit split;
  while (!names.empty()) {
    const std::string_view name = take_until(names, ',');
    if (name != "user" && name != "group" && name != "model") return std::nullopt;
    (name == "user" ? split.by_user : name == "group" ? split.by_group : split.by_model) = true;
  }
  return split;
}

// Returns what is wrong, if anything is.
const char* read_wish(std::string_view parameters, Wish& wish) {
  if (const auto period = policy::query_value(parameters, "period")) {
    wish.period = ratelimit::parse_span(*period);
    if (!wish.period) return "Write period as 2027-01, 2027-W01, 2027-01-04 or 2027-01-04T05.\n";
  }
  if (const auto names = policy::query_value(parameters, "by")) {
    const auto split = read_split(*names);
    if (!split) return "Write by as some of user, group and model, joined by commas.\n";
    wish.splits = {*split};
  }
  if (const auto format = policy::query_value(parameters, "format")) {
    if (format != "csv" && format != "json") return "Write format as json or csv.\n";
    wish.csv = format == "csv";
  }
  return nullptr;
}

// Gathers from the counters and the disk on the archive's thread, then from the store on `loop`.
class Inquiry : public std::enable_shared_from_this<Inquiry> {
 public:
  Inquiry(gateway::State& state, net::Loop& loop, Wish wish, UsageAnswer answer)
      : state_{state}, loop_{loop}, wish_{std::move(wish)}, answer_{std::move(answer)} {}

  void start() {
    state_.archive->post([self = shared_from_this()] {
      if (self->stopped_) return;
      self->read_own_records();
      self->loop_.post([self] { self->plan_scans(); });
    });
  }

  void stop() {
    stopped_ = true;
    if (connection_ != nullptr) connection_->close();
  }

 private:
  struct Scan {
    std::shared_ptr<const policy::Measure> quota;
    Span period;
  };

  [[nodiscard]] Span quota_span() const {
    return wish_.period.value_or(span_of(ratelimit::Period::hour, now_.wall));
  }

  void read_own_records() {
    report_.period = wish_.period.value_or(span_of(ratelimit::Period::day, now_.wall));
    try {
      for (const store::TokenSplit split : wish_.splits) {
        auto rows = state_.archive->tokens(report_.period, split, max_rows + 1);
        keep_largest(rows, [](auto& row) { return row.tokens.input + row.tokens.output; });
        report_.tokens.emplace_back(split, std::move(rows));
      }
      if (wish_.period) read_past_quotas();
    } catch (const std::runtime_error& error) {
      problem_ = fmt::format("The usage cannot be read: {}\n", error.what());
    }
    if (wish_.period) return;
    for (const auto& measure : measures_) {
      if (!measure->global || !measure->is(Kind::quota)) read_counters(*measure);
    }
  }

  void read_past_quotas() {
    std::set<std::pair<std::string_view, std::string_view>> in_store;
    for (const auto& measure : measures_) {
      if (measure->global) in_store.emplace(measure->limit, measure->field);
    }
    for (UseRow& row : state_.archive->quotas(quota_span(), max_rows + 1)) {
      if (!in_store.contains({row.limit, row.field})) add(std::move(row));
    }
  }

  void read_counters(const policy::Measure& measure) {
    const std::optional period = measure.is(Kind::quota)
                                     ? std::optional{span_of(measure.rule.period, now_.wall)}
                                     : std::nullopt;
    const bool own_slots = measure.global && measure.is(Kind::slots);
    const double weight = own_slots ? snapshot_->limits.replicas() : 1;
    std::vector<ratelimit::Counter> counters;
    for (std::size_t shard = 0; shard < ratelimit::Meter::shard_count; ++shard) {
      counters.clear();
      state_.books.locked([&] { measure.meter->copy_shard(shard, now_, counters); });
      for (ratelimit::Counter& counter : counters) {
        if (period && counter.period != period->first) continue;
        add({measure.limit, std::string{measure.field}, std::string{counter.key.text()}, period,
             std::llround(std::ceil(counter.used / weight))});
      }
    }
  }

  void plan_scans() {
    if (stopped_) return;
    if (!problem_.empty()) return conclude(503, plain_text, problem_);
    for (const auto& measure : measures_) {
      if (!measure->global || !measure->is(Kind::quota)) continue;
      for (ratelimit::Hour hour = quota_span().first; hour < quota_span().end;) {
        scans_.push_back({measure, span_of(measure->rule.period, ratelimit::start_of(hour))});
        hour = scans_.back().period.end;
      }
    }
    scans_.empty() ? finish() : connect(0);
  }

  void connect(std::size_t attempt, std::string_view last_cause = "its name has no address") {
    const auto addresses = snapshot_->store->addresses();
    if (attempt >= addresses.size()) {
      return conclude(503, plain_text, fmt::format("The store is away: {}.\n", last_cause));
    }
    cursor_ = "0";  // One server's cursor means nothing to another.
    store::Valkey::open(connection_, loop_, *snapshot_->store, addresses[attempt],
                        [this, attempt](std::string_view cause) { connect(attempt + 1, cause); });
    scan();
  }

  void scan() {
    const std::string name = store::name_of_period(*scans_.back().quota, scans_.back().period);
    connection_->send({"EVAL", store::scan_script, "0", name, cursor_}, scan_patience,
                      [this](std::string_view reply) { on_scanned(store::Unpacker{reply}); });
  }

  void on_scanned(store::Unpacker found) {
    const auto& [quota, period] = scans_.back();
    cursor_ = found.text();
    while (found.left() > 0) {
      const std::string key{found.text()};
      const std::int64_t used = std::llround(found.number());
      if (used > 0) add({quota->limit, std::string{quota->field}, key, period, used});
    }
    if (cursor_ == "0") scans_.pop_back();
    scans_.empty() ? finish() : scan();
  }

  void add(UseRow row) {
    report_.limits.push_back(std::move(row));
    if (report_.limits.size() > 2 * max_rows) keep_largest(report_.limits, &UseRow::used);
  }

  void keep_largest(auto& rows, auto size_of) {
    if (rows.size() <= max_rows) return;
    std::ranges::stable_sort(rows, std::greater{}, size_of);
    rows.resize(max_rows);
    report_.truncated = true;
  }

  // A scan may give a key twice.
  void finish() {
    const auto identity = [](const UseRow& row) {
      return std::tuple<const std::string&, const std::string&, int, const std::string&>{
          row.limit, row.field, row.period.value_or(Span{}).first, row.key};
    };
    std::vector<UseRow>& rows = report_.limits;
    keep_largest(rows, &UseRow::used);
    std::ranges::sort(rows, {}, identity);
    rows.erase(std::ranges::unique(rows, {}, identity).begin(), rows.end());
    const policy::Limits& limits = snapshot_->limits;
    if (wish_.csv) return conclude(200, "text/csv; charset=utf-8", usage_as_csv(report_, limits));
    conclude(200, "application/json", usage_as_json(report_, limits));
  }

  // The store's connection would otherwise be heard until the end of the turn.
  void conclude(int status, std::string_view type, std::string_view body) {
    stop();
    answer_(status, type, body);
  }

  gateway::State& state_;
  net::Loop& loop_;
  const Wish wish_;
  const UsageAnswer answer_;
  const std::shared_ptr<const gateway::Snapshot> snapshot_ = state_.snapshot();
  const std::vector<std::shared_ptr<const policy::Measure>> measures_ =
      snapshot_->limits.measures();
  const ratelimit::Moment now_{loop_.now(), std::chrono::system_clock::now()};
  std::atomic<bool> stopped_ = false;
  UsageReport report_;
  std::string problem_;
  std::vector<Scan> scans_;
  std::string cursor_ = "0";
  store::Valkey* connection_ = nullptr;
};

}  // namespace

std::shared_ptr<void> report_usage(gateway::State& state, net::Loop& loop,
                                   std::string_view parameters, bool accepts_csv,
                                   UsageAnswer answer) {
  Wish wish{.csv = accepts_csv};
  if (const char* problem = read_wish(parameters, wish)) {
    answer(400, plain_text, problem);
    return nullptr;
  }
  const auto inquiry = std::make_shared<Inquiry>(state, loop, std::move(wish), std::move(answer));
  inquiry->start();
  return {nullptr, [inquiry](void*) { inquiry->stop(); }};
}

}  // namespace fairgate::admin
