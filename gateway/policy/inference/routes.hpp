// The inference APIs that the gateway knows, as data.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "gateway/policy/call.hpp"

namespace fairgate::policy {

// The members of a request's body that the gateway acts on. Every other one is input.
enum class Key : std::uint8_t {
  model,
  stream,
  priority,
  background,
  response_fields,
  // These bound the output of one sequence.
  max_tokens,
  max_completion_tokens,
  max_output_tokens,
  n_predict,
  max_new_tokens,
  num_predict,
  // These ask for several sequences from each prompt.
  n,
  n_cmpl,
  best_of,
  // These hold further members.
  stream_options,
  parameters,
  sampling_params,
  options,
  include_usage,
  // These are input, and a list there is several prompts.
  prompt,
  text,
  input_ids,
  // Input too, but only TGI's.
  inputs,
  root,  // Stands for the body itself.
};

// Where an API takes the bound on its output.
struct OutputBound {
  Key key;  // The spelling that every engine reads.
  Key holder = Key::root;
  std::optional<std::int64_t> preset;  // What the API takes if the request names none.
};

struct Route {
  enum class Kind : std::uint8_t {
    plain,        // Passed on as it is.
    model_list,   // Answered by every backend together.
    model_path,   // The rest of the path names a model.
    model_body,   // The body names a model, and no tokens are used.
    metered,      // The body is JSON.
    metered_form  // The body is JSON or multipart/form-data.
  };

  std::string_view path;  // A final `*` stands for any suffix.
  Kind kind = Kind::metered;
  std::optional<OutputBound> bound;  // Absent if the API generates no text.
  Dialect dialect = Dialect::openai;
  bool usage_on_request = false;  // A stream reports usage only with stream_options.include_usage.

  [[nodiscard]] bool is_metered() const { return kind >= Kind::metered; }
  [[nodiscard]] bool reads_body() const { return kind >= Kind::model_body; }
};

[[nodiscard]] inline bool body_names_model(const Call& call) {
  return call.route != nullptr && call.route->reads_body();
}

// Null if the path is of no API that we know. A final slash makes no difference.
[[nodiscard]] const Route* find_route(std::string_view path);

// TGI and SGLang both serve /generate. This is TGI's, which a body with `inputs` is meant for.
[[nodiscard]] const Route& with_inputs(const Route& route);

}  // namespace fairgate::policy
