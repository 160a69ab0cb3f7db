// Finds objects that are valid alone but can have no effect together, or not the intended one.
#pragma once

#include "config/config.hpp"
#include "config/manifests.hpp"

namespace fairgate::config {

// `config` was read from `manifests` without error, so their objects correspond one to one.
void check_coherence(const Config& config, const Manifests& manifests);

}  // namespace fairgate::config
