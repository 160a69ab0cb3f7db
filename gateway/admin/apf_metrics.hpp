// A scheduler's report as kube-apiserver's `apiserver_flowcontrol_*` metrics. Every label value
// comes from the configuration, none from a caller.
#pragma once

#include "apf/report.hpp"
#include "gateway/admin/series.hpp"

namespace fairgate::admin {

// Also `fairgate_backend_saturation` and `fairgate_held_back_seats`.
void add_apf_metrics(const Series& series, const apf::Report& report);

}  // namespace fairgate::admin
