// Create, replace, patch and delete, as kube-apiserver has them. No I/O and no clock.
#pragma once

#include "gateway/api/reply.hpp"
#include "gateway/api/table.hpp"

namespace fairgate::api {

// Of the API's own objects.
inline constexpr std::size_t max_objects = 2000;
inline constexpr std::size_t max_object_bytes = config::mebibyte / 2;
inline constexpr std::size_t max_total_bytes = 16 * config::mebibyte;

// The table changes only if the write succeeds and is no dry run.
[[nodiscard]] Reply write(Table& table, const Request& request, const Moment& moment);

}  // namespace fairgate::api
