// When to ask a server about its health and its load, and what its answers mean. Each class has at
// most one question open: `is_due` or `next` opens it, and `hear` closes it.
//
// A server that has no such page is asked once, and then only after it has been away.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "gateway/policy/auto_seats.hpp"
#include "gateway/policy/balance.hpp"

namespace fairgate::policy {

struct ProbeAnswer {
  int status = 0;  // 0: there was none.
  std::string_view body;
};

class HealthCheck {
 public:
  explicit HealthCheck(config::Protocol protocol) : protocol_{protocol} {}

  [[nodiscard]] std::string_view path() const;
  // A healthy server that is `alone` is left in peace, since requests have nowhere else to go.
  [[nodiscard]] bool is_due(Health health, bool alone, Instant now);
  // Nothing, if it takes another answer to tell.
  [[nodiscard]] std::optional<Health> hear(const ProbeAnswer& answer, Instant now);

 private:
  config::Protocol protocol_;
  Instant due_;
  bool has_page_ = true;
  bool was_silent_ = false;
};

// The running and waiting requests in the Prometheus text of llama.cpp, vLLM, SGLang or TGI.
[[nodiscard]] std::optional<EngineLoad> read_engine_load(std::string_view metrics);

// Finds one server's seats for `seats: auto`.
class Survey {
 public:
  void set_replicas(std::int32_t replicas);

  // The path to ask for now, if any. An idle server is not asked about its load.
  [[nodiscard]] std::optional<std::string_view> next(Health health, const OwnLoad& own,
                                                     Instant now);
  void hear(const ProbeAnswer& answer, const OwnLoad& own, Instant now);

  [[nodiscard]] bool has_concluded() const { return concluded_; }
  [[nodiscard]] std::optional<std::int32_t> seats() const;  // Nothing: it reports none.
  [[nodiscard]] std::optional<EngineLoad> load() const { return load_; }

 private:
  enum class Step : std::uint8_t { find_gauges, find_slots, follow };

  [[nodiscard]] bool should_search(const OwnLoad& own, Instant now) const;
  void hear_gauges(const ProbeAnswer& answer);
  void hear_slots(const ProbeAnswer& answer, Instant now);

  std::int32_t replicas_ = 1;
  Step step_ = Step::find_gauges;
  bool asking_ = false;
  bool concluded_ = false;
  bool has_metrics_ = false;
  int searches_ = 0;  // Since it was last away, or last had anything to report.
  Instant searched_at_;
  Instant not_before_;
  Instant read_at_;
  std::optional<std::int32_t> slots_;
  std::optional<EngineLoad> load_;
  std::optional<AutoSeats> seats_;
};

// Whether a reply with this status may be one that `is_stopping_notice` accepts.
[[nodiscard]] constexpr bool may_be_stopping_notice(int status) {
  return status == 429 || status == 503;
}

// Whether this is the body with which a stopping apiserver turns a request away, before running any
// of it (k8s.io/apiserver, server/filters: with_retry_after.go and waitgroup.go).
[[nodiscard]] bool is_stopping_notice(std::string_view body);

}  // namespace fairgate::policy
