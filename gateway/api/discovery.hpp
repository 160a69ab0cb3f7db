// The fixed documents by which kubectl learns what is served: version, discovery and OpenAPI.
#pragma once

#include "gateway/api/reply.hpp"

namespace fairgate::api {

// Whether the path is among those that an apiserver's client may ask for, served or not.
[[nodiscard]] bool is_api_path(std::string_view path);

// Null if there is none at the path.
[[nodiscard]] const Reply* find_document(std::string_view path);

}  // namespace fairgate::api
