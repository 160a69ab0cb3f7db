// Limits as a person would say them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "config/limits.hpp"

namespace fairgate::config {

// As `per` spells it.
[[nodiscard]] std::string in_words(const apf::Dimension& dimension);

// Pairs of a topic and a phrase. A header's value is left out, since it may be a key.
[[nodiscard]] std::vector<std::pair<std::string, std::string>> in_words(const RateLimit& limit);

[[nodiscard]] std::string in_words(const EventLimit& limit);

}  // namespace fairgate::config
