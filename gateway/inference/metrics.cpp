#include "gateway/inference/metrics.hpp"

namespace fairgate::inference {
namespace {

using admin::ours;

constexpr admin::Metric tokens_total =
    ours("tokens_total", "Tokens used. Those of type cached_input are part of the input.");
constexpr admin::Metric first_token = ours(
    "time_to_first_token_seconds", "From a stream's request to its first token, queuing included.");
constexpr admin::Metric token_gap =
    ours("time_between_tokens_seconds", "Between two events of a stream that carry text.");

}  // namespace

void add_model_metrics(const admin::Series& backend, SharedModels& models) {
  const policy::ModelTable table = models.with([](const policy::ModelTable& live) { return live; });
  for (const auto& [name, model] : table.models()) {
    const admin::Series series = backend.with("model", name);
    series.histogram_if_used(first_token, model.first_token);
    series.histogram_if_used(token_gap, model.token_gaps);
    for (const auto& [user, own] : model.users) {
      const policy::Tokens& tokens = own.tokens;
      const admin::Series of_user = series.with("user", user);
      for (const auto& [type, count] :
           {std::pair{"input", tokens.input}, std::pair{"cached_input", tokens.cached_input},
            std::pair{"output", tokens.output}}) {
        of_user.with("type", type).counter(tokens_total, static_cast<std::uint64_t>(count));
      }
    }
  }
}

}  // namespace fairgate::inference
