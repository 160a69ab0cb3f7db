#include "gateway/store/scripts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

#include "gateway/store/lua_files.hpp"

namespace fairgate::store {

const std::string_view hello_script = hello_lua;
const std::string_view batch_script = batch_lua;
const std::string_view scan_script = scan_lua;

namespace {

static_assert(std::endian::native == std::endian::little, "the scripts unpack little-endian");

constexpr std::string_view limit_prefix = "fairgate:1:limit:";

template <class... Numbers>
void pack(std::string& out, Numbers... numbers) {
  (out.append(std::bit_cast<std::array<char, sizeof numbers>>(numbers).data(), sizeof numbers),
   ...);
}

void pack_text(std::string& out, const auto&... pieces) {
  pack(out, static_cast<std::uint16_t>((std::string_view{pieces}.size() + ...)));
  (out.append(pieces), ...);
}

// A period stays for the usage report: 800 of its kind, and at most 400 days.
double expiry_of(ratelimit::Span period) {
  return 3600.0 * (period.end + std::min(800 * (period.end - period.first), 400 * 24));
}

}  // namespace

std::string name_of_period(const policy::Measure& quota, ratelimit::Span period) {
  return fmt::format("{}{}:{}:{}-{}", limit_prefix, quota.limit, quota.field, period.first,
                     period.end);
}

void pack_group(std::string& out, Action action, std::size_t entries) {
  pack(out, action, static_cast<std::uint32_t>(entries));
}

void pack_entry(std::string& out, const Entry& entry) {
  const auto& [measure, period, key] = entry.counter;
  pack(out, measure->rule.kind, entry.shadow);
  if (measure->is(ratelimit::Rule::Kind::quota)) {
    pack_text(out, name_of_period(*measure, period));
  } else {
    pack_text(out, limit_prefix, measure->limit, ":", measure->field);
  }
  pack_text(out, key);
  const auto as_of = std::chrono::floor<std::chrono::microseconds>(entry.settled_as_of);
  pack(out, entry.held, entry.spent, entry.ceiling, entry.settled,
       static_cast<double>(as_of.count()), measure->rule.per_second, expiry_of(period));
}

double Unpacker::number() {
  std::array<char, sizeof(double)> bytes{};
  take(bytes.size()).copy(bytes.data(), bytes.size());
  return std::bit_cast<double>(bytes);
}

std::string_view Unpacker::text() {
  std::array<char, 2> size{};
  take(size.size()).copy(size.data(), size.size());
  return take(std::bit_cast<std::uint16_t>(size));
}

ratelimit::WallTime Unpacker::time() {
  return ratelimit::WallTime{std::chrono::microseconds{static_cast<std::int64_t>(number())}};
}

std::string_view Unpacker::take(std::size_t size) {
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(taken.size());
  return taken;
}

}  // namespace fairgate::store
