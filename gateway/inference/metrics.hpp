// The metrics of one backend's models: tokens by caller, and the pace of streams.
#pragma once

#include "gateway/admin/series.hpp"
#include "gateway/inference/shared_models.hpp"

namespace fairgate::inference {

void add_model_metrics(const admin::Series& backend, SharedModels& models);

}  // namespace fairgate::inference
