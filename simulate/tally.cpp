#include "simulate/tally.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "apf/report.hpp"

namespace fairgate::simulate {
namespace {

Point merge(const Point& a, const Point& b) {
  return {a.served + b.served, a.refused + b.refused, std::max(a.seats, b.seats),
          std::max(a.waiting, b.waiting), std::max(a.longest_wait, b.longest_wait)};
}

void halve(std::vector<Point>& points) {
  for (std::size_t i = 0; i < points.size(); i += 2) {
    points[i / 2] = merge(points[i], i + 1 < points.size() ? points[i + 1] : Point{});
  }
  points.resize((points.size() + 1) / 2);
}

}  // namespace

void Waits::add(Duration wait) {
  const double microseconds = apf::to_seconds(wait) * 1e6;
  Bucket& bucket = buckets_[static_cast<int>(std::log1p(microseconds) * 101)];
  bucket = {bucket.count + 1, std::max(bucket.longest, wait)};
  ++count_;
}

Duration Waits::quantile(double share) const {
  std::uint64_t seen = 0;
  for (const auto& [logarithm, bucket] : buckets_) {
    seen += bucket.count;
    if (static_cast<double>(seen) >= share * static_cast<double>(count_)) return bucket.longest;
  }
  return {};
}

Tally::Account Tally::account(const Name& flow, std::string_view caller) {
  return {&total_, &row_of(levels_, {flow[0], flow[1]}, 2), &row_of(flows_, flow, 3),
          &row_of(callers_, {caller}, 0)};
}

// In a full table, the names that start with the same `parts_of_rest` parts share one row.
Row& Tally::row_of(Table& table, const Name& name, std::size_t parts_of_rest) {
  const auto spell = [&](std::size_t parts) {
    key_.clear();
    for (const std::string_view part : std::span{name}.first(parts)) {
      key_.append(part.substr(0, max_name_bytes)).push_back('\n');
    }
  };
  spell(name.size());
  if (const auto found = table.find(key_); found != table.end()) return found->second;

  const std::size_t parts = table.size() < max_rows ? name.size() : parts_of_rest;
  spell(parts);
  Row& row = table[key_];
  row.is_rest = parts < name.size();
  for (std::size_t i = 0; i < parts; ++i) row.name[i] = name[i].substr(0, max_name_bytes);
  return row;
}

void Tally::advance(Instant now) {
  if (start_ == Instant::min()) start_ = now;
  length_ = now - start_;
  while (static_cast<std::size_t>(length_ / step_) >= max_points) double_step();
}

void Tally::double_step() {
  step_ *= 2;
  halve(total_.points);
  for (Table* table : {&levels_, &flows_}) {
    for (auto& [key, row] : *table) halve(row.points);
  }
}

Point& Tally::point_of(Row& row) const {
  const auto index = static_cast<std::size_t>(length_ / step_);
  row.points.resize(index + 1, {.seats = row.seats, .waiting = row.waiting});
  return row.points.back();
}

void Tally::each_point(const Account& account, auto&& use) {
  for (Row* row : std::span{account}.first<3>()) use(point_of(*row), *row);
}

void Tally::count_load(const Account& account, std::int32_t seats, std::int32_t waiting) {
  each_point(account, [&](Point& point, const Row& row) {
    point = merge(point, {.seats = row.seats + seats, .waiting = row.waiting + waiting});
  });
  for (Row* row : account) {
    row->waiting += waiting;
    row->seats += seats;
    row->peak_seats = std::max(row->peak_seats, row->seats);
  }
}

void Tally::count_served(const Account& account, Duration wait, std::int64_t tokens) {
  each_point(account, [&](Point& point, const Row& /*row*/) {
    point = merge(point, {.served = 1, .longest_wait = static_cast<float>(apf::to_seconds(wait))});
  });
  for (Row* row : account) {
    ++row->served;
    row->tokens += tokens;
    row->waits.add(wait);
  }
}

void Tally::count_refused(const Account& account, const Cause& cause) {
  each_point(account, [](Point& point, const Row& /*row*/) { ++point.refused; });
  for (Row* row : account) {
    ++row->refused;
    ++row->causes[cause];
  }
}

void Tally::count_preempted(const Account& account) {
  for (Row* row : account) ++row->preempted;
}

}  // namespace fairgate::simulate
