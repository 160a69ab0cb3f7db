#include "gateway/policy/probing.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <charconv>

#include "gateway/policy/text.hpp"

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;

constexpr Duration retry_interval = 2s;
constexpr Duration calm_reading_interval = 1s;
// An engine can be restarted with other flags between two requests.
constexpr Duration search_interval = 30s;
// SGLang and TGI list a gauge only once it has had a value, so a busy server is asked again.
constexpr int searches_for_late_gauges = 5;

struct Gauges {
  std::string_view running;
  std::string_view waiting;
  std::string_view cache_use;
  std::string_view served;

  [[nodiscard]] bool has(std::string_view name) const {
    return !name.empty() &&
           (name == running || name == waiting || name == cache_use || name == served);
  }
};

constexpr auto engines = std::to_array<Gauges>({
    {"llamacpp:requests_processing", "llamacpp:requests_deferred"},
    {"vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc",
     "vllm:request_success_total"},
    {.cache_use = "vllm:gpu_cache_usage_perc"},  // Its earlier name.
    {"sglang:num_running_reqs", "sglang:num_queue_reqs", "sglang:token_usage",
     "sglang:num_requests_total"},
    {"tgi_batch_current_size", "tgi_queue_size", "", "tgi_request_count"},
});

// The value of a sample, given without its name. A label's value may hold a brace; the sample's
// value and timestamp cannot.
std::optional<double> value_of(std::string_view sample) {
  constexpr double absurd = 1e9;
  sample.remove_prefix(sample.rfind('}') + 1);
  sample.remove_prefix(std::min(sample.find_first_not_of(" \t"), sample.size()));
  double value = -1;
  std::from_chars(sample.data(), sample.data() + sample.size(), value);
  return value >= 0 && value < absurd ? std::optional{value} : std::nullopt;
}

// From llama.cpp's /props.
std::optional<std::int32_t> read_slots(std::string_view props) {
  const auto object = nlohmann::json::parse(props, nullptr, false);
  const auto slots = object.find("total_slots");
  if (slots == object.end() || !slots->is_number_unsigned() || *slots < 1 ||
      *slots > AutoSeats::max_seats) {
    return std::nullopt;
  }
  return slots->get<std::int32_t>();
}

// llama.cpp answers 503 to everything while it loads its model.
bool is_away(const ProbeAnswer& answer) { return answer.status == 0 || answer.status == 503; }

}  // namespace

// ---- Health ----

std::string_view HealthCheck::path() const {
  return protocol_ == config::Protocol::kubernetes ? "/readyz" : "/health";
}

bool HealthCheck::is_due(Health health, bool alone, Instant now) {
  if (now < due_ || (health == Health::healthy && (alone || !has_page_))) return false;
  due_ = Instant::max();
  return true;
}

std::optional<Health> HealthCheck::hear(const ProbeAnswer& answer, Instant now) {
  // The server may have closed an idle connection just as the check was sent on it.
  if (const bool silent = answer.status == 0; !std::exchange(was_silent_, silent) && silent) {
    due_ = now;
    return std::nullopt;
  }
  // SGLang may generate a token for each check.
  due_ = now + (protocol_ == config::Protocol::kubernetes ? 750ms : 1750ms);
  // Any status below 500 shows a server that serves: a plain one has no such page, and an apiserver
  // without anonymous access answers 401 until it stops, and then 503.
  has_page_ = answer.status < 300 || answer.status >= 500 || answer.status == 429 ||
              protocol_ == config::Protocol::kubernetes;
  if (answer.status == 0) return Health::unreachable;
  return answer.status >= 500 ? Health::unready : Health::healthy;
}

bool is_stopping_notice(std::string_view body) {
  return body.starts_with("The apiserver is shutting down, please try again later") ||
         body.find(R"("message":"apiserver is shutting down")") != std::string_view::npos;
}

// ---- Load ----

std::optional<EngineLoad> read_engine_load(std::string_view metrics) {
  std::optional<double> running;
  std::optional<double> waiting;
  double cache_use = 0;
  double served = 0;
  while (!metrics.empty()) {
    const std::string_view line = take_until(metrics, '\n');
    const std::string_view name = line.substr(0, line.find_first_of("{ \t"));
    for (const Gauges& gauges : engines) {
      if (!gauges.has(name)) continue;
      const auto value = value_of(line.substr(name.size()));
      if (!value) continue;
      if (name == gauges.running) running = running.value_or(0) + *value;
      if (name == gauges.waiting) waiting = waiting.value_or(0) + *value;
      if (name == gauges.served) served += *value;
      if (name == gauges.cache_use) cache_use = std::max(cache_use, *value);
    }
  }
  if (!running || !waiting) return std::nullopt;
  return EngineLoad{*running, *waiting, cache_use, served};
}

void Survey::set_replicas(std::int32_t replicas) {
  if (std::exchange(replicas_, replicas) == replicas || !seats_) return;
  seats_.emplace(slots_, replicas_);
}

std::optional<std::string_view> Survey::next(Health health, const OwnLoad& own, Instant now) {
  if (asking_ || now < not_before_) return std::nullopt;
  if (health != Health::healthy) {
    step_ = Step::find_gauges;
    searches_ = 0;
    if (seats_) seats_->end_rest();  // It may come back with other flags.
    return std::nullopt;
  }
  if (step_ == Step::follow && should_search(own, now)) step_ = Step::find_gauges;
  asking_ = step_ != Step::follow ||
            (load_ && own.requests > 0 &&
             (seats_->is_settling(own) || now >= read_at_ + calm_reading_interval));
  if (!asking_) return std::nullopt;
  return step_ == Step::find_slots ? "/props" : "/metrics";
}

bool Survey::should_search(const OwnLoad& own, Instant now) const {
  if (own.requests == 0) return false;
  if (seats_) return slots_ && now >= searched_at_ + search_interval;
  return has_metrics_ && searches_ < searches_for_late_gauges &&
         now >= searched_at_ + retry_interval * (1 << (searches_ - 1));
}

void Survey::hear(const ProbeAnswer& answer, const OwnLoad& own, Instant now) {
  asking_ = false;
  if (is_away(answer)) {
    not_before_ = now + retry_interval;
  } else if (step_ == Step::find_slots) {
    hear_slots(answer, now);
  } else {
    hear_gauges(answer);
    read_at_ = now;
    if (step_ == Step::follow && load_) return seats_->observe(*load_, own);
    step_ = Step::find_slots;
  }
}

void Survey::hear_gauges(const ProbeAnswer& answer) {
  has_metrics_ = answer.status == 200;
  load_ = has_metrics_ ? read_engine_load(answer.body) : std::nullopt;
}

void Survey::hear_slots(const ProbeAnswer& answer, Instant now) {
  const auto slots = answer.status == 200 ? read_slots(answer.body) : std::nullopt;
  if (std::exchange(slots_, slots) != slots || !load_) seats_.reset();
  if (!seats_ && (slots_ || load_)) seats_.emplace(slots_, replicas_);
  searches_ = seats_ ? 0 : searches_ + 1;
  searched_at_ = now;
  step_ = Step::follow;
  concluded_ = true;
}

std::optional<std::int32_t> Survey::seats() const {
  return seats_ ? std::optional{seats_->seats()} : std::nullopt;
}

}  // namespace fairgate::policy
