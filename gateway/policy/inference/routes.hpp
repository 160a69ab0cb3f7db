// The inference APIs that the gateway knows, as data.
#pragma once

#include <string_view>

#include "gateway/policy/call.hpp"

namespace fairgate::policy {

struct Route {
  std::string_view path;  // A final `*` stands for any suffix.
  Dialect dialect = Dialect::openai;
};

// Null if the path is of no API that we know.
[[nodiscard]] const Route* find_route(std::string_view path);

}  // namespace fairgate::policy
