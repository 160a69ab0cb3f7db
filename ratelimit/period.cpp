#include "ratelimit/period.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <ctime>

namespace fairgate::ratelimit {
namespace {

namespace chrono = std::chrono;

Hour hour_of(WallTime time) {
  return static_cast<Hour>(chrono::floor<chrono::hours>(time).time_since_epoch().count());
}

chrono::sys_days monday_of(chrono::sys_days day) {
  return day - (chrono::weekday{day} - chrono::Monday);
}

// In `shape`, a 0 stands for any digit.
bool has_shape(std::string_view text, std::string_view shape) {
  return std::equal(text.begin(), text.end(), shape.begin(), shape.end(), [](char c, char wanted) {
    return wanted == '0' ? c >= '0' && c <= '9' : c == wanted;
  });
}

unsigned number_at(std::string_view text, std::size_t start, std::size_t digits) {
  unsigned number = 0;
  std::from_chars(text.data() + start, text.data() + start + digits, number);
  return number;
}

// ISO 8601: week 1 holds 4 January, and a week belongs to the year of its Thursday.
std::optional<Span> week_of(chrono::year year, unsigned number) {
  const auto monday = monday_of(year / 1 / 4) + chrono::weeks{number} - chrono::weeks{1};
  if (chrono::year_month_day{monday + chrono::days{3}}.year() != year) return std::nullopt;
  return span_of(Period::week, monday);
}

}  // namespace

Span span_of(Period period, WallTime time) {
  const auto day = chrono::floor<chrono::days>(time);
  switch (period) {
    case Period::hour:
      return {hour_of(time), hour_of(time) + 1};
    case Period::day:
      return {hour_of(day), hour_of(day + chrono::days{1})};
    case Period::week:
      return {hour_of(monday_of(day)), hour_of(monday_of(day) + chrono::weeks{1})};
    case Period::month:
      break;
  }
  const chrono::year_month_day date{day};
  const auto first = date.year() / date.month() / 1;
  return {hour_of(chrono::sys_days{first}), hour_of(chrono::sys_days{first + chrono::months{1}})};
}

std::optional<Span> parse_span(std::string_view text) {
  const bool is_month = has_shape(text, "0000-00");
  const bool is_week = has_shape(text, "0000-W00");
  const bool is_hour = has_shape(text, "0000-00-00T00");
  if (!is_month && !is_week && !is_hour && !has_shape(text, "0000-00-00")) return std::nullopt;

  const chrono::year year{static_cast<int>(number_at(text, 0, 4))};
  if (year < chrono::year{1970} || year > chrono::year{2200}) return std::nullopt;
  if (is_week) return week_of(year, number_at(text, 6, 2));

  const auto date = year / chrono::month{number_at(text, 5, 2)} /
                    chrono::day{is_month ? 1 : number_at(text, 8, 2)};
  const unsigned hour = is_hour ? number_at(text, 11, 2) : 0;
  if (!date.ok() || hour > 23) return std::nullopt;
  const WallTime start = chrono::sys_days{date} + chrono::hours{hour};
  if (is_month) return span_of(Period::month, start);
  return span_of(is_hour ? Period::hour : Period::day, start);
}

std::string format_time(WallTime time) {
  const std::time_t seconds = chrono::ceil<chrono::seconds>(time).time_since_epoch().count();
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &parts)};
}

}  // namespace fairgate::ratelimit
