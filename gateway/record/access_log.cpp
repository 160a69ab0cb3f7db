#include "gateway/record/access_log.hpp"

#include <spdlog/async_logger.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "gateway/policy/json_text.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::record {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t batch_bytes = std::size_t{64} * 1024;
constexpr std::size_t waiting_batches = 256;
constexpr Duration batch_delay = 50ms;

// Any other parameter may carry a key or a command line, and none decides a class or a cost.
constexpr auto logged_parameters = std::to_array<std::string_view>(
    {"dryRun", "fieldSelector", "follow", "labelSelector", "limit", "resourceVersion",
     "resourceVersionMatch", "sendInitialEvents", "timeout", "timeoutSeconds", "watch"});

std::string logged_target(const policy::Call& call) {
  std::string target{call.raw_path};
  char separator = '?';
  for (std::string_view rest = call.query; !rest.empty();) {
    const std::string_view pair = take_until(rest, '&');
    if (std::ranges::count(logged_parameters, pair.substr(0, pair.find('='))) > 0) {
      target.append(1, std::exchange(separator, '&')).append(pair);
    }
  }
  return target;
}

// Appends `,"KEY":VALUE` members to a line.
class Members {
 public:
  explicit Members(std::string& line) : line_{line} {}

  void text(std::string_view key, std::string_view value) {
    if (value.empty()) return;
    begin(key);
    policy::append_json_string(line_, value);
  }

  void texts(std::string_view key, std::span<const std::string> values) {
    if (values.empty()) return;
    begin(key);
    char separator = '[';
    for (const std::string& value : values) {
      line_ += std::exchange(separator, ',');
      policy::append_json_string(line_, value);
    }
    line_ += ']';
  }

  void number(std::string_view key, auto value) {
    begin(key);
    line_ += fmt::format_int{value}.c_str();
  }

  void milliseconds(std::string_view key, Duration duration) {
    number(key, duration / 1ms);
    append_fraction(line_, duration % 1ms / 1us, 1000);
  }

  // Appends `part / whole`, a power of ten, as a point and digits.
  static void append_fraction(std::string& line, std::int64_t part, std::int64_t whole) {
    line.append(".").append(fmt::format_int{whole + part}.c_str() + 1);
  }

 private:
  void begin(std::string_view key) { line_.append(",\"").append(key).append("\":"); }

  std::string& line_;
};

void append_time(std::string& line, std::chrono::system_clock::time_point time) {
  thread_local std::time_t known_second = 0;
  thread_local std::array<char, 20> text{};
  const std::time_t second = std::chrono::system_clock::to_time_t(time);
  if (std::exchange(known_second, second) != second) {
    std::tm parts{};
    std::strftime(text.data(), text.size(), "%FT%T", gmtime_r(&second, &parts));
  }
  line += text.data();
  Members::append_fraction(line, time.time_since_epoch() % 1s / 1us, 1'000'000);
  line += 'Z';
}

void append_refuser(Members& members, const Outcome& outcome) {
  if (outcome.refusal) {
    members.text("refusedBy", "gateway");
    members.text("reason", policy::Refusal{*outcome.refusal}.word());
    members.text("limit", outcome.limit);
  } else if (outcome.status >= 400) {
    members.text("refusedBy", "upstream");
    if (const auto by = outcome.upstream_refuser) {
      members.text("reason", policy::refuser_names[static_cast<std::size_t>(*by)]);
    }
  }
}

}  // namespace

struct AccessLog::Sink {
  std::shared_ptr<spdlog::async_logger> logger;
  std::shared_ptr<spdlog::details::thread_pool> thread;  // Joined before the logger goes.
};

AccessLog::AccessLog(const std::string& path) : sink_{std::make_unique<Sink>()} {
  spdlog::sink_ptr file = std::make_shared<spdlog::sinks::stdout_sink_st>();
  if (path != "-") file = std::make_shared<spdlog::sinks::basic_file_sink_st>(path);
  sink_->thread = std::make_shared<spdlog::details::thread_pool>(waiting_batches, 1);
  sink_->logger = std::make_shared<spdlog::async_logger>(
      "access", std::move(file), sink_->thread, spdlog::async_overflow_policy::overrun_oldest);
  sink_->logger->set_formatter(
      std::make_unique<spdlog::pattern_formatter>("%v", spdlog::pattern_time_type::utc, ""));
  sink_->logger->flush_on(spdlog::level::info);
}

AccessLog::~AccessLog() = default;

std::size_t AccessLog::dropped_batches() const { return sink_->thread->overrun_counter(); }

AccessLog::Writer::Writer(AccessLog& log, net::Loop& loop)
    : log_{log}, timer_{loop, [this] { flush(); }} {}

void AccessLog::Writer::write(const policy::Call& call, const policy::Backend* backend,
                              const Outcome& outcome) {
  if (lines_.empty()) timer_.expire_after(batch_delay);
  const apf::Request& request = call.request;
  lines_ += R"({"time":")";
  append_time(lines_, std::chrono::system_clock::now() - outcome.duration);
  lines_ += '"';

  Members members{lines_};
  members.text("address", request.address);
  members.text("user", request.user);
  members.texts("groups", request.groups);
  members.text("method", request.method);
  members.text("target", logged_target(call));
  if (backend != nullptr) members.text("backend", backend->settings.name);
  if (backend != nullptr && call.classification) {
    members.text("flowSchema", backend->schema_of(call).name);
    members.text("priorityLevel", backend->level_of(call).name);
    members.text("flow", call.flow);
  }
  members.text("model", request.model);
  members.number("seats", outcome.seats);
  members.milliseconds("waitMs", outcome.waited);
  members.milliseconds("durationMs", outcome.duration);
  members.number("status", outcome.status);
  members.number("bytes", outcome.reply_bytes);
  if (call.demand) {
    members.number("inputTokens", outcome.tokens.input);
    members.number("cachedInputTokens", outcome.tokens.cached_input);
    members.number("outputTokens", outcome.tokens.output);
  }
  append_refuser(members, outcome);
  members.text("cut", outcome.cut);
  members.text("auditId", request.header("audit-id").value_or(""));
  lines_ += "}\n";
  if (lines_.size() >= batch_bytes) flush();
}

void AccessLog::Writer::flush() {
  if (!lines_.empty()) log_.sink_->logger->log(spdlog::level::info, lines_);
  lines_.clear();
}

}  // namespace fairgate::record
