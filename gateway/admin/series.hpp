// Builds prometheus-cpp's values from plain counts.
#pragma once

#include <prometheus/metric_family.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <vector>

namespace fairgate::admin {

struct Metric {
  const char* name;
  const char* help;
  const char* prefix = "apiserver_flowcontrol_";
};

// One of the gateway's own.
constexpr Metric ours(const char* name, const char* help) { return {name, help, "fairgate_"}; }

using Families = std::map<std::string, prometheus::MetricFamily>;

// Adds series that have some labels in common.
class Series {
  using MetricType = prometheus::MetricType;

 public:
  explicit Series(Families& families) : families_{&families} {}

  [[nodiscard]] Series with(const char* label, std::string value) const {
    Series narrower = *this;
    narrower.labels_.push_back({label, std::move(value)});
    std::sort(narrower.labels_.begin(), narrower.labels_.end());
    return narrower;
  }

  template <class Number>
  void gauge(const Metric& metric, Number value) const {
    add(metric, MetricType::Gauge).gauge.value = static_cast<double>(value);
  }

  void counter(const Metric& metric, std::uint64_t value) const {
    add(metric, MetricType::Counter).counter.value = static_cast<double>(value);
  }

  template <class Histogram>
  void histogram(const Metric& metric, const Histogram& values) const {
    add_histogram(metric, Histogram::bounds, values.counts, values.sum);
  }

  // For the histograms that most schemas never fill, and which would double a scrape's size.
  template <class Histogram>
  void histogram_if_used(const Metric& metric, const Histogram& values) const {
    if (std::reduce(values.counts.begin(), values.counts.end()) > 0) histogram(metric, values);
  }

 private:
  [[nodiscard]] prometheus::ClientMetric& add(const Metric& metric, MetricType type) const {
    const std::string name = std::string{metric.prefix} + metric.name;
    prometheus::MetricFamily& family = (*families_)[name];
    if (family.name.empty()) family = {name, metric.help, type};
    family.metric.push_back({.label = labels_});
    return family.metric.back();
  }

  void add_histogram(const Metric& metric, std::span<const double> bounds,
                     std::span<const std::uint64_t> counts, double sum) const {
    auto& histogram = add(metric, MetricType::Histogram).histogram;
    histogram.sample_sum = sum;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      histogram.sample_count += counts[i];
      const double bound = i < bounds.size() ? bounds[i] : std::numeric_limits<double>::infinity();
      histogram.bucket.push_back({histogram.sample_count, bound});
    }
  }

  Families* families_;
  std::vector<prometheus::ClientMetric::Label> labels_;
};

[[nodiscard]] inline std::vector<prometheus::MetricFamily> flatten(Families families) {
  std::vector<prometheus::MetricFamily> list;
  list.reserve(families.size());
  for (auto& [name, family] : families) list.push_back(std::move(family));
  return list;
}

}  // namespace fairgate::admin
