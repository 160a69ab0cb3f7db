// Keeps quotas and token usage in the state folder, or token usage alone in memory if there is no
// such folder. It has a thread of its own, which writes twice a second and once more at the end.
// What cannot be written waits in memory, a row for each counter, and is tried again.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "gateway/admission/books.hpp"
#include "gateway/net/loop_thread.hpp"
#include "gateway/policy/limits/limits.hpp"
#include "gateway/store/sqlite.hpp"

namespace fairgate::store {

// How much of a limit one key has used.
struct UseRow {
  std::string limit;
  std::string field;
  std::string key;
  std::optional<ratelimit::Span> period;  // Of a quota.
  std::int64_t used = 0;
};

// The tokens of one user, group or model, or of one combination. What it is not split by is empty.
struct TokenRow {
  std::string user;
  std::string group;
  std::string model;
  std::int64_t requests = 0;
  policy::Tokens tokens;
};

struct TokenSplit {
  bool by_user = false;
  bool by_group = false;  // A caller counts in each of its groups.
  bool by_model = false;
};

class Archive {
 public:
  // Throws std::runtime_error if the folder cannot be used.
  Archive(const std::string& folder, admission::Books& books);
  ~Archive();

  // Fills the quotas that are new in `limits` from the disk. Blocks, and may throw.
  void restore(const policy::Limits& limits);
  // From now on, writes what changes in their quotas.
  void follow(const policy::Limits& limits);

  // What the functions below return is up to date. They block and may throw, so they belong in work
  // that is posted here. The largest rows come first.
  void post(std::function<void()> work) { loop_.post(std::move(work)); }
  [[nodiscard]] std::vector<UseRow> quotas(ratelimit::Span overlapping, std::size_t max_rows);
  [[nodiscard]] std::vector<TokenRow> tokens(ratelimit::Span within, TokenSplit split,
                                             std::size_t max_rows);

  [[nodiscard]] std::uint64_t errors() const { return errors_; }

 private:
  using MeasureName = std::pair<std::string, std::string_view>;
  using QuotaId = std::tuple<MeasureName, ratelimit::Hour, ratelimit::Hour, std::string>;
  using TokenId = std::tuple<ratelimit::Hour, std::string, std::string, std::string>;

  void on_timer();
  void flush();
  void collect();
  void write();
  void prune();

  admission::Books& books_;
  std::int64_t max_token_rows_;
  std::atomic<std::uint64_t> errors_ = 0;

  std::mutex lock_;  // Of all that follows. It is taken before that of the books.
  Database database_;
  std::map<MeasureName, std::shared_ptr<const policy::Measure>> followed_;
  std::map<QuotaId, std::int64_t> unwritten_quotas_;
  std::map<TokenId, std::pair<std::int64_t, policy::Tokens>> unwritten_tokens_;
  Instant next_pruning_;
  bool failing_ = false;

  net::Loop loop_;
  net::Timer timer_{loop_, [this] { on_timer(); }};
  std::optional<net::LoopThread> thread_;
};

}  // namespace fairgate::store
