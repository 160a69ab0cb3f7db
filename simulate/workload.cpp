#include "simulate/workload.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "apf/report.hpp"
#include "config/duration.hpp"
#include "config/files.hpp"
#include "config/values.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::simulate {
namespace {

using namespace std::chrono_literals;
using config::Field;

// 2024-01-01T00:00Z, a Monday: the start of every period that a quota may have.
constexpr Instant beginning{1'704'067'200s};

constexpr std::int64_t max_users = 100'000;
constexpr double max_at_once = 1e6;
constexpr double max_requests = 1e9;
constexpr config::Range counts{0, 1'000'000};
constexpr config::Range token_counts{0, 1'000'000'000};

void read_request_line(const Field& field, Request& request) {
  constexpr std::string_view fix = "write a method and a path, such as GET /api/v1/pods";
  const std::string line = field.required_text(fix);
  std::string_view rest = trim(line);
  request.method = config::upper(take_until(rest, ' '));
  request.target = trim(rest);
  if (!line.empty() &&
      (!config::is_http_token(request.method) || !request.target.starts_with('/') ||
       request.target.find(' ') != std::string::npos)) {
    field.error("this is not a request", std::string{fix});
  }
}

Work read_work(const Field& caller) {
  if (!caller["duration"].present()) {
    caller["duration"].error("is required", "say how long the upstream takes, such as 200ms");
  }
  const policy::Tokens tokens{caller["inputTokens"].integer(token_counts).value_or(0),
                              caller["cachedInputTokens"].integer(token_counts).value_or(0),
                              caller["outputTokens"].integer(token_counts).value_or(0)};
  if (tokens.cached_input > tokens.input) {
    caller["cachedInputTokens"].error("is more than inputTokens", "count it in inputTokens too");
  }
  return {caller["duration"].duration().value_or(1s), caller["replyBytes"].bytes_or(1), tokens};
}

Request read_request(const Field& caller) {
  Request request;
  request.caller = {.user = caller["user"].text(), .groups = caller["groups"].texts()};
  if (request.caller.user.empty()) request.caller.user = apf::anonymous_user;
  if (const Field address = caller["address"]; address.present()) {
    const auto parsed = config::Address::parse(address.text());
    if (parsed) request.address = parsed->text();
    if (!parsed) address.error("is not an IP address", "write one such as 192.0.2.7");
  }
  read_request_line(caller["request"], request);
  request.host = caller["host"].text();
  request.model = caller["model"].text();
  request.headers = caller["headers"].each(
      [](const Field& header) { return config::parse_header_match(header, header.text()); });
  request.max_tokens = caller["maxTokens"].integer({1, token_counts.max});
  request.work = read_work(caller);
  return request;
}

// One entry of `callers`.
struct Caller {
  Request request;
  std::int64_t users = 1;
  Instant start;
  Instant stop;
  double rate = 0;
  bool random = false;
  std::int64_t burst = 0;
  Duration every{};
  std::int64_t concurrency = 0;

  [[nodiscard]] double at_once() const {
    return static_cast<double>(users * (burst + concurrency)) +
           static_cast<double>(users) * rate * apf::to_seconds(open_for());
  }
  [[nodiscard]] double most_requests() const {
    double each_second =
        rate + static_cast<double>(concurrency) / apf::to_seconds(request.work->time);
    if (every > 0s) each_second += static_cast<double>(burst) / apf::to_seconds(every);
    return static_cast<double>(users) * each_second * apf::to_seconds(stop - start);
  }

 private:
  [[nodiscard]] Duration open_for() const { return std::min(request.work->time, stop - start); }
};

Caller read_caller(const Field& field, Duration length) {
  field.allow(
      {"user",         "users",     "groups",   "address",    "host",        "headers",
       "request",      "model",     "duration", "replyBytes", "inputTokens", "cachedInputTokens",
       "outputTokens", "maxTokens", "rate",     "arrivals",   "burst",       "every",
       "concurrency",  "start",     "stop"});
  const std::size_t errors = field.errors();
  Caller caller{
      .request = read_request(field),
      .users = field["users"].integer_or(1, {1, max_users}),
      .start = beginning + field["start"].duration(0s).value_or(0s),
      .stop = beginning + std::min(length, field["stop"].duration().value_or(length)),
      .rate = field["rate"].number_or(0, counts),
      .random = field["arrivals"].choice({"even", "random"}) == 1,
      .burst = field["burst"].integer(counts).value_or(0),
      .every = field["every"].duration().value_or(0s),
      .concurrency = field["concurrency"].integer(counts).value_or(0),
  };
  if (field.errors() > errors) return caller;
  if (caller.rate == 0 && caller.burst == 0 && caller.concurrency == 0) {
    field.error("this caller sends nothing", "give it a rate, a burst or a concurrency");
  }
  if (caller.burst == 0) field["every"].forbid("needs a burst");
  if (caller.request.caller.user == apf::anonymous_user && caller.users > 1) {
    field["users"].error("needs a user", "name the user that the numbers are added to");
  }
  if (caller.start >= caller.stop) {
    field["start"].error("is not before the caller stops", "start sooner, or raise stop or length");
  }
  return caller;
}

void add_senders(const Caller& caller, std::int64_t user, std::vector<Sender>& senders) {
  Request request = caller.request;
  if (caller.users > 1) request.caller.user += fmt::format("-{}", user + 1);
  request.caller = with_implied_group(with_service_account_groups(std::move(request.caller)));
  const auto once = std::make_shared<const Request>(request);

  if (caller.rate > 0) {
    const Duration interval{std::llround(std::ceil(std::min(1e9 / caller.rate, 1e17)))};
    // Users at an even rate take turns, since real ones are not in step.
    const Duration offset = caller.random ? 0s : interval / caller.users * user;
    senders.push_back({once, caller.start + offset, caller.stop, 1, interval, caller.random});
  }
  if (caller.burst > 0) {
    senders.push_back({once, caller.start, caller.stop, caller.burst, caller.every});
  }
  if (caller.concurrency > 0) {
    request.repeats_until = caller.stop;
    senders.push_back({std::make_shared<const Request>(std::move(request)), caller.start,
                       caller.stop, caller.concurrency});
  }
}

void check_size(const Field& field, const std::vector<Caller>& callers) {
  double users = 0;
  double at_once = 0;
  double requests = 0;
  for (const Caller& caller : callers) {
    users += static_cast<double>(caller.users);
    at_once += caller.at_once();
    requests += caller.most_requests();
  }
  const auto bound = [&](double count, double most, std::string_view what, const char* fix) {
    if (count > most) field.error(fmt::format("{:.0f} {} is over {:.0f}", count, what, most), fix);
  };
  bound(users, max_users, "users", "have fewer users send more");
  bound(at_once, max_at_once, "requests open at once", "lower a rate, burst or concurrency");
  bound(requests, max_requests, "requests", "shorten length, or send less");
}

std::unique_ptr<Workload> read_workload(const Field& root) {
  root.allow({"apiVersion", "kind", "metadata", "spec"});
  root["apiVersion"].require({"fairgate/v1"});
  root["kind"].require({"Workload"});
  if (root.errors() > 0) return nullptr;

  const Field spec = root["spec"];
  spec.allow({"length", "callers"});
  const Duration length = spec["length"].duration().value_or(1min);
  std::vector<Caller> callers;
  for (const Field& item : spec["callers"].items()) callers.push_back(read_caller(item, length));
  if (callers.empty()) spec["callers"].error("is required", "list at least one caller");
  check_size(spec["callers"], callers);
  if (root.errors() > 0) return nullptr;

  std::vector<Sender> senders;
  for (const Caller& caller : callers) {
    for (std::int64_t user = 0; user < caller.users; ++user) add_senders(caller, user, senders);
  }
  return std::make_unique<Workload>(std::move(senders), length);
}

}  // namespace

std::unique_ptr<Workload> Workload::read(const std::string& path,
                                         config::Diagnostics& diagnostics) {
  const Field flag = Field::flag("--workload", path, diagnostics);
  const std::vector<config::Text> none;
  const auto text = config::Files{none}.read(flag, path);
  if (!text) return nullptr;
  auto documents = config::parse_documents(path, *text, diagnostics);
  if (config::has_errors(diagnostics)) return nullptr;
  if (documents.size() != 1) {
    flag.error(fmt::format("{} holds {} objects", path, documents.size()),
               "give a file with one Workload, and the configuration with -f");
    return nullptr;
  }
  return read_workload(Field{std::move(documents.front()), path, diagnostics});
}

Workload::Workload(std::vector<Sender> senders, Duration length)
    : senders_{std::move(senders)}, length_{length} {
  for (const Sender& sender : senders_) {
    plan(sender, sender.start + (sender.random ? pause_of(sender) : 0s));
  }
}

std::optional<Event> Workload::next() {
  if (agenda_.empty()) return std::nullopt;
  const auto [time, sender] = *agenda_.begin();
  if (++sent_ == sender->count) {
    sent_ = 0;
    agenda_.erase(agenda_.begin());
    if (sender->interval > 0s) plan(*sender, time + pause_of(*sender));
  }
  return Event{time, sender->request};
}

std::optional<double> Workload::progress() const {
  if (agenda_.empty()) return std::nullopt;
  return apf::to_seconds(agenda_.begin()->first - beginning) / apf::to_seconds(length_);
}

void Workload::plan(const Sender& sender, Instant time) {
  if (time < sender.stop) agenda_.emplace(time, &sender);
}

Duration Workload::pause_of(const Sender& sender) {
  if (!sender.random) return sender.interval;
  const double intervals = std::exponential_distribution<>{}(random_);
  return Duration{std::llround(intervals * static_cast<double>(sender.interval.count()))};
}

}  // namespace fairgate::simulate
