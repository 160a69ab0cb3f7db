// Readers of fairgate's own kinds and of EventRateLimit. Each applies the flags that concern it.
// Where no file has a Gateway or a Backend, `object` is absent and the defaults result.
#pragma once

#include <optional>
#include <vector>

#include "config/config.hpp"
#include "config/context.hpp"

namespace fairgate::config {

[[nodiscard]] Gateway read_gateway(const Field& object, Context& context);

// `kubernetes_hint` is a field that only a kubernetes backend has use for, if the files have one.
// The backend's schemas and levels are left empty.
[[nodiscard]] Backend read_backend(const Field& object, const std::optional<Field>& kubernetes_hint,
                                   Context& context);

[[nodiscard]] RateLimit read_rate_limit(const Field& object, const Gateway& gateway);

[[nodiscard]] std::vector<EventLimit> read_event_limits(const Field& object);

}  // namespace fairgate::config
