#include "gateway/policy/limits/standing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "config/duration.hpp"

namespace fairgate::policy {
namespace {

using Kind = ratelimit::Rule::Kind;

bool is_shown(const Charge& charge) { return !charge.measure.shadow && std::isfinite(charge.used); }

// From the decision until `level` is in use.
Duration time_to(double level, const Charge& charge, const Clocks& at) {
  return charge.measure.is(Kind::bucket)
             ? charge.measure.rule.time_to_drain(charge.used_now(), level)
             : charge.rest_of_period(at);
}

template <class Unit>
Unit rest_of(Duration wait, const Decided& decided) {
  return std::chrono::ceil<Unit>(std::max(wait - decided.ago, Duration{}));
}

// ---- The draft's lists ----

constexpr std::size_t number_bytes = 20;
constexpr std::string_view separator = ", ";

char* write(char* out, std::string_view text) { return std::copy(text.begin(), text.end(), out); }
char* write(char* out, std::int64_t count) {
  return std::to_chars(out, out + number_bytes, static_cast<std::uint64_t>(count)).ptr;
}

std::size_t longest_state(const Measure& measure) {
  return measure.policy_name.size() + std::string_view{";r=;t="}.size() + 2 * number_bytes;
}

char* write_state(char* out, const Charge& charge, const Decided& decided) {
  const Measure& measure = charge.measure;
  const std::int64_t left = charge.left();
  out = write(write(write(out, measure.policy_name), ";r="), left);
  if (measure.is(Kind::slots)) return out;
  const double one_more = static_cast<double>(left + 1) * charge.weight;
  const Duration wait = time_to(measure.rule.ceiling(one_more), charge, decided.at);
  return write(write(out, ";t="), rest_of<std::chrono::seconds>(wait, decided).count());
}

bool is_listed(const Charge& charge) { return is_shown(charge) && !charge.measure.of_tokens; }

// The items of the listed charges, in the reply's own room.
std::string_view join(const Bill& bill, ReplyFields& fields, std::size_t bytes, auto write_item) {
  char* const start = fields.make_room(bytes);
  char* out = start;
  for (const Charge& charge : bill.charges()) {
    if (is_listed(charge)) out = write_item(out == start ? out : write(out, separator), charge);
  }
  return {start, out};
}

[[gnu::noinline]] std::string_view join_policies(const Bill& bill, ReplyFields& fields) {
  std::size_t bytes = 0;
  for (const Charge& charge : bill.charges()) {
    bytes += charge.measure.policy.size() + separator.size();
  }
  return join(bill, fields, bytes,
              [](char* out, const Charge& charge) { return write(out, charge.measure.policy); });
}

void add_lists(const Bill& bill, const Decided& decided, ReplyFields& fields) {
  std::size_t count = 0;
  std::size_t bytes = 0;
  std::string_view policy;
  for (const Charge& charge : bill.charges()) {
    if (!is_listed(charge)) continue;
    ++count;
    bytes += longest_state(charge.measure) + separator.size();
    policy = charge.measure.policy;
  }
  if (count == 0) return;
  fields.add("RateLimit-Policy", count == 1 ? policy : join_policies(bill, fields));
  fields.add("RateLimit", join(bill, fields, bytes, [&decided](char* out, const Charge& charge) {
               return write_state(out, charge, decided);
             }));
}

// ---- The makers' fields ----

struct VendorNames {
  std::string_view limit, remaining, reset;
};

// For requests, then for tokens.
constexpr auto openai_names = std::to_array<VendorNames>({
    {"x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"},
    {"x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"},
});
constexpr auto anthropic_names = std::to_array<VendorNames>({
    {"anthropic-ratelimit-requests-limit", "anthropic-ratelimit-requests-remaining",
     "anthropic-ratelimit-requests-reset"},
    {"anthropic-ratelimit-tokens-limit", "anthropic-ratelimit-tokens-remaining",
     "anthropic-ratelimit-tokens-reset"},
});

void set_vendor_fields_of(const Charge& charge, Dialect dialect, const Decided& decided,
                          ReplyFields& fields) {
  const auto set = [&fields](std::string_view name, std::string_view value) {
    char* const start = fields.make_room(value.size());
    fields.remove(name);
    fields.add(name, {start, write(start, value)});
  };
  const Measure& measure = charge.measure;
  const bool anthropic = dialect == Dialect::anthropic;
  const VendorNames& names = (anthropic ? anthropic_names : openai_names)[measure.of_tokens];
  const Duration until_whole = time_to(0, charge, decided.at);
  set(names.limit, fmt::format_int{measure.rule.left(0)}.c_str());
  set(names.remaining, fmt::format_int{charge.left()}.c_str());
  set(names.reset, anthropic ? ratelimit::format_time(measure.moment(decided.at).wall + until_whole)
                             : config::format_duration(
                                   rest_of<std::chrono::milliseconds>(until_whole, decided)));
}

[[gnu::noinline]] void set_vendor_fields(const Bill& bill, const Decided& decided,
                                         ReplyFields& fields) {
  std::array<const Charge*, 2> scarcest{};  // Of requests, and of tokens.
  for (const Charge& charge : bill.charges()) {
    if (!is_shown(charge) || charge.measure.is(Kind::slots)) continue;
    const Charge*& least = scarcest[charge.measure.of_tokens];
    if (least == nullptr || charge.left() < least->left()) least = &charge;
  }
  for (const Charge* charge : scarcest) {
    if (charge != nullptr) set_vendor_fields_of(*charge, bill.call().dialect, decided, fields);
  }
}

}  // namespace

void describe_standing(const Bill& bill, const Decided& decided, ReplyFields& fields) {
  add_lists(bill, decided, fields);
  const Call& call = bill.call();
  if (call.dialect != Dialect::kubernetes && (call.demand || call.buffering == Buffering::whole)) {
    set_vendor_fields(bill, decided, fields);
  }
}

}  // namespace fairgate::policy
