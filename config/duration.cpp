#include "config/duration.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace fairgate::config {
namespace {

using namespace std::chrono_literals;

// The magnitude of the most negative duration.
constexpr std::uint64_t max_magnitude = std::uint64_t{1} << 63U;

struct Unit {
  std::string_view name;
  Duration length;
};

// Go takes both the micro sign and the Greek letter mu.
constexpr std::array<Unit, 9> units{{{"ns", 1ns},
                                     {"us", 1us},
                                     {"\xC2\xB5s", 1us},
                                     {"\xCE\xBCs", 1us},
                                     {"ms", 1ms},
                                     {"s", 1s},
                                     {"m", 1min},
                                     {"h", 1h},
                                     {"d", 24h}}};

std::string_view take(std::string_view& text, std::size_t count) {
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(taken.size());
  return taken;
}

std::string_view take_digits(std::string_view& text) {
  return take(text, text.find_first_not_of("0123456789"));
}

// False, with the number unchanged, if it would pass `max_magnitude`.
bool append_digit(std::uint64_t& number, char digit) {
  const auto value = static_cast<std::uint64_t>(digit - '0');
  if (number > (max_magnitude - value) / 10) return false;
  number = number * 10 + value;
  return true;
}

// Digits beyond 63 bits are dropped, and the product is rounded through a double, as in Go.
std::uint64_t fraction_of(std::uint64_t unit, std::string_view digits) {
  std::uint64_t numerator = 0;
  double scale = 1;
  for (const char digit : digits) {
    if (!append_digit(numerator, digit)) break;
    scale *= 10;
  }
  return static_cast<std::uint64_t>(static_cast<double>(numerator) *
                                    (static_cast<double>(unit) / scale));
}

// Takes one number and its unit, and gives nanoseconds.
std::optional<std::uint64_t> take_term(std::string_view& text, bool days) {
  const std::string_view whole = take_digits(text);
  std::string_view fraction;
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    fraction = take_digits(text);
  }
  if (whole.empty() && fraction.empty()) return std::nullopt;

  const std::string_view name = take(text, text.find_first_of(".0123456789"));
  const auto* unit =
      std::find_if(units.begin(), units.end(), [&](const Unit& u) { return u.name == name; });
  if (unit == units.end() || (name == "d" && !days)) return std::nullopt;
  const auto length = static_cast<std::uint64_t>(unit->length.count());

  std::uint64_t count = 0;
  for (const char digit : whole) {
    if (!append_digit(count, digit)) return std::nullopt;
  }
  if (count > max_magnitude / length) return std::nullopt;
  return count * length + fraction_of(length, fraction);
}

std::optional<Duration> parse(std::string_view text, bool days) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  if (text == "0") return Duration{};
  if (text.empty()) return std::nullopt;

  const std::uint64_t most = negative ? max_magnitude : max_magnitude - 1;
  std::uint64_t total = 0;
  while (!text.empty()) {
    const auto term = take_term(text, days);
    if (!term || *term > most - total) return std::nullopt;
    total += *term;
  }
  return Duration{static_cast<std::int64_t>(negative ? 0 - total : total)};
}

}  // namespace

std::optional<Duration> parse_duration(std::string_view text) noexcept {
  return parse(text, false);
}

std::optional<Duration> parse_duration_with_days(std::string_view text) noexcept {
  return parse(text, true);
}

std::string format_duration(Duration duration) {
  if (duration == Duration{}) return "0s";
  std::string out = duration < Duration{} ? "-" : "";
  for (const Unit& unit : {Unit{"h", 1h}, Unit{"m", 1min}, Unit{"s", 1s}, Unit{"ms", 1ms},
                           Unit{"us", 1us}, Unit{"ns", 1ns}}) {
    // No count overflows `abs`: the hours are taken out first.
    if (const auto count = duration / unit.length; count != 0) {
      out += fmt::format("{}{}", std::abs(count), unit.name);
    }
    duration %= unit.length;
  }
  return out;
}

}  // namespace fairgate::config
