#include "simulate/entry.hpp"

#include <simdjson.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>

#include "config/duration.hpp"
#include "config/text.hpp"
#include "simulate/lines.hpp"

namespace fairgate::simulate {
namespace {

using namespace std::chrono_literals;
using Value = simdjson::simdjson_result<simdjson::dom::element>;

static_assert(Lines::padding >= simdjson::SIMDJSON_PADDING);

constexpr Duration longest_request = 24h * 366;
constexpr int unauthorized = 401;
constexpr int too_many_requests = 429;

std::string_view text_of(const Value& value) {
  std::string_view text;
  return value.get(text) == simdjson::SUCCESS ? text : "";
}

std::vector<std::string> texts_of(const Value& value) {
  std::vector<std::string> texts;
  if (simdjson::dom::array items; value.get(items) == simdjson::SUCCESS) {
    texts.reserve(items.size());
    for (const auto item : items) texts.emplace_back(text_of(simdjson::dom::element{item}));
  }
  return texts;
}

// The bound keeps sums of these, and their nanoseconds, far from overflow.
double amount_of(const Value& value) {
  double number = 0;
  return value.get(number) == simdjson::SUCCESS ? std::clamp(number, 0.0, 1e10) : 0;
}

std::int64_t count_of(const Value& value) { return std::llround(amount_of(value)); }

Duration milliseconds_of(const Value& value) {
  return Duration{std::llround(amount_of(value) * 1e6)};
}

// RFC 3339, from 1970 to 2199. strptime has no fractions, and GCC 12 no std::chrono::parse.
std::optional<Instant> time_of(const Value& value) {
  std::string_view text = text_of(value);
  if (text.size() < 20) return std::nullopt;
  bool valid = true;
  const auto take = [&](std::size_t digits, unsigned most) {
    const auto number = config::to_number<unsigned>(text.substr(0, digits));
    text.remove_prefix(std::min(digits + 1, text.size()));
    valid = valid && number && *number <= most;
    return number.value_or(0);
  };
  const std::chrono::year_month_day date{std::chrono::year{static_cast<int>(take(4, 2199))},
                                         std::chrono::month{take(2, 12)},
                                         std::chrono::day{take(2, 31)}};
  Duration time = 1h * take(2, 23);
  time += 1min * take(2, 59);

  const std::size_t zone = text.find_first_of("Z+-");
  const auto seconds = config::to_number<double>(text.substr(0, zone));
  if (zone == std::string_view::npos || !seconds || !(*seconds < 61)) return std::nullopt;
  time += Duration{std::llround(*seconds * 1e9)};
  if (const char sign = text[zone]; sign != 'Z') {
    text.remove_prefix(zone + 1);
    Duration offset = 1h * take(2, 23);
    offset += 1min * take(2, 59);
    time += sign == '+' ? -offset : offset;
  }
  if (!valid || !date.ok() || date.year() < 1970y) return std::nullopt;
  return Instant{std::chrono::sys_days{date}.time_since_epoch() + time};
}

policy::Identity identity_of(const Value& name, const Value& groups) {
  const std::string_view user = text_of(name);
  return policy::with_implied_group(
      {.user = std::string{user.empty() ? apf::anonymous_user : user}, .groups = texts_of(groups)});
}

// The verb of a request that names no resource is its method in lower case.
std::string method_of(std::string_view verb) {
  if (verb == "list" || verb == "watch" || verb == "proxy") return "GET";
  if (verb == "create") return "POST";
  if (verb == "update") return "PUT";
  return verb == "deletecollection" ? "DELETE" : config::upper(verb);
}

// The apiserver notes this only for requests that took over half a second.
Duration queue_wait_of(const Value& event) {
  const Value wait = event["annotations"]["apiserver.latency.k8s.io/apf-queue-wait"];
  return std::max(config::parse_duration(text_of(wait)).value_or(0s), Duration{});
}

std::shared_ptr<Request> audited_request(const Value& event) {
  auto request = std::make_shared<Request>();
  // Flow control comes after impersonation.
  const Value user = event[event["impersonatedUser"].is_object() ? "impersonatedUser" : "user"];
  request->caller = identity_of(user["username"], user["groups"]);
  // The last is the connection's; the others are the caller's own claims.
  if (auto hops = texts_of(event["sourceIPs"]); !hops.empty()) request->address = hops.back();
  request->method = method_of(text_of(event["verb"]));
  request->target = text_of(event["requestURI"]);
  request->headers.push_back({"user-agent", std::string{text_of(event["userAgent"])}});
  return request;
}

std::variant<Entry, Damage> read_audit_event(const Value& event) {
  const auto arrived = time_of(event["requestReceivedTimestamp"]);
  const auto written = time_of(event["stageTimestamp"]);
  if (!arrived) return Damage{"requestReceivedTimestamp is not an RFC 3339 time"};
  if (!written) return Damage{"stageTimestamp is not an RFC 3339 time"};
  // A caller may choose its audit ID, and use it again.
  const std::uint64_t id = std::hash<std::string_view>{}(text_of(event["auditID"])) ^
                           static_cast<std::uint64_t>(arrived->time_since_epoch().count()) << 1U;
  Entry entry{.from_audit = true,
              .audit_id = id | 1U,
              .arrived = *arrived,
              .written = std::max(*arrived, *written)};

  const std::string_view stage = text_of(event["stage"]);
  const std::int64_t status = count_of(event["responseStatus"]["code"]);
  if (stage == "RequestReceived") {
    entry.stage = Entry::Stage::received;
    return entry;
  }
  if (stage == "ResponseStarted") {
    // A failed authentication has no other stage.
    if (status != unauthorized) entry.stage = Entry::Stage::started;
  } else if (stage != "ResponseComplete" && stage != "Panic") {
    return Damage{"its stage is none that the apiserver writes"};
  }

  entry.request = audited_request(event);
  if (status != too_many_requests) {
    const Duration took = entry.written - entry.arrived - queue_wait_of(event);
    entry.request->work = Work{.time = std::clamp(took, Duration{}, longest_request)};
  }
  return entry;
}

std::variant<Entry, Damage> read_access_line(const Value& line) {
  const auto arrived = time_of(line["time"]);
  if (!arrived) return Damage{"time is not an RFC 3339 time"};
  if (!line["durationMs"].is_number()) return Damage{"durationMs is not a number"};
  const Duration took = milliseconds_of(line["durationMs"]);

  auto request = std::make_shared<Request>();
  request->caller = identity_of(line["user"], line["groups"]);
  request->address = text_of(line["address"]);
  request->method = text_of(line["method"]);
  request->target = text_of(line["target"]);
  request->backend = text_of(line["backend"]);
  request->model = text_of(line["model"]);

  const std::int64_t status = count_of(line["status"]);
  if (status != 0 && status != too_many_requests && text_of(line["refusedBy"]) != "gateway") {
    const std::int64_t input = count_of(line["inputTokens"]);
    request->work = Work{
        .time = std::max(took - milliseconds_of(line["waitMs"]), Duration{}),
        .reply_bytes = static_cast<std::uint64_t>(count_of(line["bytes"])),
        .tokens = {input, std::min(input, count_of(line["cachedInputTokens"])),
                   count_of(line["outputTokens"])},
    };
  }
  return Entry{.arrived = *arrived, .written = *arrived + took, .request = std::move(request)};
}

std::variant<Entry, Damage> read_object(const Value& line) {
  if (line["stage"].is_string()) {
    if (text_of(line["requestURI"]).empty()) return Damage{"it has no requestURI"};
    return read_audit_event(line);
  }
  if (line["target"].is_string()) return read_access_line(line);
  if (line["items"].is_array()) return Damage{"it is a list; `jq -c '.items[]'` unpacks it"};
  return Damage{"it is neither an audit event nor a line of fairgate's access log"};
}

}  // namespace

struct EntryReader::Parser : simdjson::dom::parser {};

EntryReader::EntryReader() : parser_{std::make_unique<Parser>()} {}
EntryReader::~EntryReader() = default;

std::variant<Entry, Damage> EntryReader::read(std::string_view line) {
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  const Value value = parser_->parse(line.data(), line.size(), false);
  if (value.error() == simdjson::SUCCESS) return read_object(value);
  if (value.error() == simdjson::UTF8_ERROR) return Damage{"it is not UTF-8"};
  return Damage{"it is not one whole JSON object"};
}

}  // namespace fairgate::simulate
