#include "gateway/policy/inference/routes.hpp"

#include <algorithm>
#include <array>

namespace fairgate::policy {
namespace {

using enum Route::Kind;

constexpr OutputBound chat{Key::max_tokens};
constexpr OutputBound completions{Key::max_tokens, Key::root, 16};
constexpr OutputBound responses{Key::max_output_tokens};
constexpr OutputBound llama{Key::n_predict};
constexpr OutputBound tgi{Key::max_new_tokens, Key::parameters};
constexpr OutputBound sglang{Key::max_new_tokens, Key::sampling_params, 128};
constexpr OutputBound ollama{Key::num_predict, Key::options};

constexpr auto routes = std::to_array<Route>({
    // OpenAI.
    {"/v1/chat/completions", metered, chat, Dialect::openai, true},
    {"/v1/completions", metered, completions, Dialect::openai, true},
    {"/v1/responses", metered, responses},
    {"/v1/embeddings"},
    {"/v1/audio/speech"},
    {"/v1/audio/transcriptions", metered_form},
    {"/v1/audio/translations", metered_form},
    {"/v1/models", model_list},
    {"/v1/models/*", model_path},
    // Anthropic.
    {"/v1/messages", metered, chat, Dialect::anthropic},
    {"/v1/messages/count_tokens", model_body, {}, Dialect::anthropic},
    // Reranking, scoring and classifying, in vLLM, SGLang and llama.cpp.
    {"/v1/rerank"},
    {"/v2/rerank"},
    {"/rerank"},
    {"/v1/reranking"},
    {"/reranking"},
    {"/v1/score"},
    {"/score"},
    {"/v1/classify"},
    {"/classify"},
    {"/pooling"},
    // llama.cpp.
    {"/chat/completions", metered, chat, Dialect::openai, true},
    {"/responses", metered, responses},
    {"/completion", metered, llama},
    {"/completions", metered, llama},
    {"/infill", metered, llama},
    {"/embedding"},
    {"/embeddings"},
    {"/audio/transcriptions", metered_form},
    // SGLang.
    {"/generate", metered, sglang},
    {"/encode"},
    // TGI.
    {"/generate_stream", metered, tgi, Dialect::tgi},
    // Ollama.
    {"/api/chat", metered, ollama, Dialect::ollama},
    {"/api/generate", metered, ollama, Dialect::ollama},
    {"/api/embed", metered, {}, Dialect::ollama},
    {"/api/embeddings", metered, {}, Dialect::ollama},
    {"/api/show", model_body, {}, Dialect::ollama},
    {"/api/tags", plain, {}, Dialect::ollama},
    {"/api/version", plain, {}, Dialect::ollama},
});

constexpr Route tgi_generate{"/generate", metered, tgi, Dialect::tgi};

}  // namespace

const Route* find_route(std::string_view path) {
  if (path.ends_with('/')) path.remove_suffix(1);
  const auto* found = std::ranges::find_if(routes, [path](const Route& route) {
    return route.kind == model_path ? apf::matches_pattern(route.path, path) : route.path == path;
  });
  return found != routes.end() ? found : nullptr;
}

const Route& with_inputs(const Route& route) {
  return route.path == tgi_generate.path ? tgi_generate : route;
}

}  // namespace fairgate::policy
