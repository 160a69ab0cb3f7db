// The schedulers' reports as kube-apiserver's `apiserver_flowcontrol_*` metrics, with one more
// label, `backend`. Every label value comes from the configuration, none from a caller.
#pragma once

#include <prometheus/metric_family.h>

#include <span>
#include <string>
#include <vector>

#include "apf/report.hpp"

namespace fairgate::gateway {

struct BackendReport {
  std::string backend;
  apf::Report report;
};

// Also `fairgate_backend_saturation` and `fairgate_held_back_seats`.
[[nodiscard]] std::vector<prometheus::MetricFamily> apf_metrics(
    std::span<const BackendReport> backends);

}  // namespace fairgate::gateway
