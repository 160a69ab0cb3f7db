// The tokens of one inference request: what it may use, and what it has used.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "config/config.hpp"

namespace fairgate::policy {

struct Tokens {
  std::int64_t input = 0;
  std::int64_t cached_input = 0;  // A part of `input`.
  std::int64_t output = 0;
  bool operator==(const Tokens&) const = default;
};

// What text is taken for until an engine has said otherwise.
inline constexpr std::int64_t bytes_per_token = 4;

struct InputSize {
  std::int64_t text_bytes = 0;
  std::int64_t token_ids = 0;
  std::int64_t media = 0;  // Images, sounds and files.
  bool partial = false;    // The engine adds a history of its own.
};

// Reserved for each sequence that has no bound, and again whenever a stream has used that up.
inline constexpr std::int64_t unbounded_output_step = 1024;

struct TokenDemand {
  std::int64_t input = 0;              // An estimate, unless the prompt is token ids.
  std::optional<std::int64_t> output;  // The bound of one sequence, if it has one.
  std::int64_t sequences = 1;

  [[nodiscard]] Tokens reservation() const {
    return {.input = input, .output = output.value_or(unbounded_output_step) * sequences};
  }
};

// What the tokens count for in budgets and fair shares.
[[nodiscard]] inline std::int64_t weigh(const Tokens& tokens, const config::TokenCost& cost) {
  constexpr double most = 4e15;  // Past any limit, and far from overflow.
  return std::llround(
      std::min(most, static_cast<double>(tokens.input - tokens.cached_input) * cost.input +
                         static_cast<double>(tokens.cached_input) * cost.cached_input +
                         static_cast<double>(tokens.output) * cost.output));
}

}  // namespace fairgate::policy
