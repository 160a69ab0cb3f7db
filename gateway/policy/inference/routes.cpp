#include "gateway/policy/inference/routes.hpp"

#include <algorithm>
#include <array>

namespace fairgate::policy {
namespace {

constexpr auto routes = std::to_array<Route>({
    {"/v1/chat/completions"},
    {"/v1/completions"},
    {"/v1/responses"},
    {"/v1/embeddings"},
    {"/v1/rerank"},
    {"/v1/audio/transcriptions"},
    {"/v1/audio/translations"},
    {"/v1/models"},
    {"/v1/models/*"},
    {"/v1/messages", Dialect::anthropic},
    {"/v1/messages/count_tokens", Dialect::anthropic},
});

}  // namespace

const Route* find_route(std::string_view path) {
  const auto* found = std::ranges::find_if(
      routes, [path](const Route& route) { return apf::matches_pattern(route.path, path); });
  return found != routes.end() ? found : nullptr;
}

}  // namespace fairgate::policy
