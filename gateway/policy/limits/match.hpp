// Which RateLimits a call falls under, and the key that it is counted by.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "gateway/policy/call.hpp"

namespace fairgate::policy {

inline constexpr std::size_t max_key_bytes = 200;

// `call` has been classified by that backend, if APF applies to it.
[[nodiscard]] bool applies(const config::RateLimit& limit, const config::Backend& backend,
                           const Call& call);

// Whether it matters to the limit which model a call names, or where that name leads.
[[nodiscard]] bool depends_on_model(const config::RateLimit& limit);

// The call's values of `per`, joined by `|`. In all but the last, `|` and `\` are escaped.
[[nodiscard]] std::string key_of(const config::RateLimit& limit, const apf::Request& request);
// The same, if the request holds it as it is.
[[nodiscard]] std::optional<std::string_view> plain_key_of(std::span<const apf::Dimension> per,
                                                           const apf::Request& request);

// Replaces the end of a text that is longer than `max_key_bytes` by a hash of the whole.
void shorten_key(std::string& key);

// The tightest maxOutputTokens of the limits that apply, shadow ones aside.
[[nodiscard]] std::optional<std::int64_t> max_output_tokens(const config::Config& config,
                                                            const config::Backend& backend,
                                                            const Call& call);

// Whether some call to the backend may fall under a limit on tokens that is not a shadow one.
[[nodiscard]] bool has_token_limit(const config::Config& config, const config::Backend& backend);

}  // namespace fairgate::policy
