// The health and load of one backend's servers.
#pragma once

#include "gateway/admin/series.hpp"
#include "gateway/upstream/fleet.hpp"

namespace fairgate::admin {

void add_server_metrics(const Series& backend, const upstream::Fleet& fleet);

}  // namespace fairgate::admin
