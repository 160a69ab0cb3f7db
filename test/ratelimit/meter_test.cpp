#include "ratelimit/meter.hpp"

#include <map>
#include <random>

#include "test/support/catch.hpp"

namespace fairgate::ratelimit {
namespace {

using namespace std::chrono_literals;

WallTime at(std::string_view hour) { return start_of(parse_span(hour).value_or(Span{}).first); }

const Moment start{Instant{} + 1h, at("2027-01-04T05")};

Moment after(Duration elapsed) { return {start.steady + elapsed, start.wall + elapsed}; }

bool take(Meter& meter, const std::string& key, Moment now) {
  Counter* counter = meter.find(key, 0, now);
  if (counter == nullptr || counter->used > meter.rule().ceiling(1)) return false;
  counter->used += 1;
  return true;
}

TEST_CASE("periods follow the calendar") {
  struct Row {
    Period period;
    const char *time, *first, *end, *name;
  };
  const Row row = GENERATE(values<Row>({
      {Period::hour, "2027-12-31T23", "2027-12-31T23", "2028-01-01T00", "2027-12-31T23"},
      {Period::day, "2028-02-29T12", "2028-02-29T00", "2028-03-01T00", "2028-02-29"},
      {Period::week, "2027-01-03T23", "2026-12-28T00", "2027-01-04T00", "2026-W53"},
      {Period::week, "2027-01-04T00", "2027-01-04T00", "2027-01-11T00", "2027-W01"},
      {Period::month, "2028-02-29T23", "2028-02-01T00", "2028-03-01T00", "2028-02"},
      {Period::month, "2027-12-01T00", "2027-12-01T00", "2028-01-01T00", "2027-12"},
  }));
  CAPTURE(row.name);
  const Span span = span_of(row.period, at(row.time));
  CHECK(format_time(start_of(span.first)) == std::string{row.first} + ":00:00Z");
  CHECK(format_time(start_of(span.end)) == std::string{row.end} + ":00:00Z");
  CHECK(parse_span(row.name) == span);
}

TEST_CASE("what names no period is not read as one") {
  const char* text = GENERATE("", "2027", "2027-13", "2027-02-29", "2027-01-04T24", "2027-W00",
                              "2027-W53", "2027-1-4", "9999-01", "2027-01-04 ");
  CAPTURE(text);
  CHECK_FALSE(parse_span(text));
}

TEST_CASE("a key of any length survives copying, moving and its table's growth") {
  const auto text_of = [](std::size_t size) { return std::string(size, static_cast<char>(size)); };
  constexpr std::size_t sizes = 300;
  Meter meter{{Rule::Kind::slots, 1}, 1};
  Key last;
  for (std::size_t size = 0; size < sizes; ++size) {
    const Key key{text_of(size)};
    last = key;
    CHECK((key.text() == text_of(size) && last.text() == key.text()));
    REQUIRE(take(meter, text_of(size), start));
  }
  for (int i = 0; i < 20'000; ++i) take(meter, "other " + std::to_string(i), start);
  for (std::size_t size = 0; size < sizes; ++size) CHECK_FALSE(take(meter, text_of(size), start));
}

TEST_CASE("buckets agree with whole-number ones that are never forgotten") {
  constexpr std::int64_t burst = 3;
  constexpr Duration per_token = 700ms;
  Meter meter{{Rule::Kind::bucket, burst, 1 / 0.7}, 1};
  std::map<std::string, Duration> full_at;
  std::mt19937 random{7};  // NOLINT(cert-msc51-cpp)
  Duration elapsed{};
  int disagreements = 0;
  int refusals = 0;
  for (int i = 0; i < 100'000; ++i) {
    elapsed += random() % 2 * 1ms;
    const std::string key = std::to_string(random() % (i % 2 == 0 ? 100 : 1'000'000));
    Duration& full = full_at[key];
    const bool allowed = full - elapsed <= (burst - 1) * per_token;
    if (allowed) full = std::max(full, elapsed) + per_token;
    refusals += allowed ? 0 : 1;
    disagreements += take(meter, key, after(elapsed)) == allowed ? 0 : 1;
  }
  CHECK(disagreements == 0);
  CHECK(refusals > 10'000);
  CHECK(meter.size() < full_at.size() / 10);
}

TEST_CASE("a flood of keys is turned away, and frees nobody") {
  Meter meter{{Rule::Kind::bucket, 1, 1.0 / 3600}, 1, 1024};
  REQUIRE(take(meter, "alice", start));
  int admitted = 0;
  for (int i = 0; i < 20'000; ++i)
    admitted += take(meter, std::to_string(i), after(i * 1ms)) ? 1 : 0;
  CHECK(admitted == 1023);
  CHECK_FALSE(take(meter, "alice", after(59min)));
  CHECK(take(meter, "newcomer", after(61min)));
}

TEST_CASE("a large table says where it will look, and a small one has no need to") {
  Meter meter{{Rule::Kind::bucket, 1, 1.0 / 3600}, 1};
  constexpr int keys = 120'000;
  for (int i = 0; i < keys; ++i) {
    take(meter, std::to_string(i), start);
    if (i == 10'000) CHECK(meter.uncached_places("1").empty());
  }
  int foreseen = 0;
  for (int i = 0; i < keys; i += 100) {
    const Counter* found = meter.find(std::to_string(i), 0, start);
    for (const Counter& place : meter.uncached_places(std::to_string(i))) {
      foreseen += &place == found ? 1 : 0;
    }
  }
  CHECK(foreseen > keys / 100 * 8 / 10);
}

TEST_CASE("a new rate counts from the edit") {
  Meter meter{{Rule::Kind::bucket, 10, 1}, 1};
  meter.find("alice", 0, start)->used = 10;
  meter.set_rule({Rule::Kind::bucket, 10, 0.5}, after(4s));
  CHECK(std::abs(meter.find("alice", 0, after(8s))->used - 4) < 1e-9);
}

TEST_CASE("a quota's period is kept for an hour after its end, or until it is reported") {
  Meter meter{{Rule::Kind::quota, 10, 0, Period::hour}, 1};
  const Hour period = span_of(Period::hour, start.wall).first;
  meter.find("alice", period, start)->used = 3;
  Counter& bob = *meter.find("bob", period, start);
  bob.used = 4;
  meter.mark_changed(bob);
  const auto flood = [&](Duration elapsed) {
    const Hour current = span_of(Period::hour, after(elapsed).wall).first;
    for (int i = 0; i < 10'000; ++i)
      meter.find(std::to_string(i), current, after(elapsed))->used = 1;
  };
  flood(119min);
  CHECK(meter.find("alice", period, after(119min))->used == 3);
  flood(121min);
  CHECK(meter.find("alice", period, after(121min)) == nullptr);
  const std::vector<Counter> changed = meter.take_changed();
  REQUIRE(changed.size() == 1);
  CHECK((changed[0].key.text() == "bob" && changed[0].used == 4));
  CHECK(meter.take_changed().empty());
}

}  // namespace
}  // namespace fairgate::ratelimit
