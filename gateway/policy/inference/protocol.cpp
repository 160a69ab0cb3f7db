// The protocol of inference servers, and of any other plain HTTP service.
#include "gateway/policy/protocol.hpp"

#include <algorithm>

#include "gateway/policy/inference/request.hpp"
#include "gateway/policy/limits/match.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::policy {
namespace {

// Servers resolve these in different ways, so we could classify one route and serve another.
bool is_ambiguous(const Call& call) {
  std::string_view path = call.request.path;
  const bool decoded = path.size() != call.raw_path.size();
  if (decoded && std::ranges::count(path, '/') != std::ranges::count(call.raw_path, '/'))
    return true;
  if (call.raw_path.find('#') != std::string_view::npos ||
      path.find('\\') != std::string_view::npos)
    return true;
  // HTTP itself allows a control character only as an escape.
  if (decoded && std::ranges::any_of(path, [](char c) { return c >= 0 && c < ' '; })) return true;
  take_until(path, '/');
  while (!path.empty()) {
    const std::string_view segment = take_until(path, '/');
    if (segment.empty() || segment == "." || segment == "..") return true;
  }
  return false;
}

bool checks_keys(const config::Gateway& gateway) {
  return gateway.authentication.tokens ||
         std::ranges::any_of(gateway.listeners, [](const config::Listener& listener) {
           return listener.tls && !listener.tls->client_ca_pem.empty();
         });
}

bool only_asks(const Call& call) { return call.repeatable || call.request.method == "OPTIONS"; }

Verdict enter(const Route& route, Call& call) {
  std::string_view& path = call.request.path;
  if (path.ends_with('/')) path.remove_suffix(1);
  call.dialect = route.dialect;
  if (route.reads_body() && only_asks(call)) return std::nullopt;
  call.route = &route;
  if (route.kind == Route::Kind::model_path)
    call.request.model = path.substr(route.path.size() - 1);
  if (!route.reads_body()) return std::nullopt;

  call.buffering = Buffering::whole;
  if (call.request.headers == nullptr || !is_compressed(*call.request.headers)) return std::nullopt;
  Refusal refusal = unmeterable("its body is compressed. Send it without Content-Encoding.");
  refusal.status_override = 415;
  return refusal;
}

class Inference final : public Protocol {
 public:
  Inference(const config::Config& config, const config::Backend& backend)
      : backend_{backend},
        needs_proof_{checks_keys(config.gateway) && !config.gateway.authentication.anonymous},
        guarded_{checks_keys(config.gateway) || !backend.bearer_token.empty() ||
                 has_token_limit(config, backend)} {}

  [[nodiscard]] Dialect dialect() const override { return Dialect::openai; }

  [[nodiscard]] Verdict read_head(Call& call) const override {
    if (is_ambiguous(call)) {
      return Refusal{Reason::bad_request,
                     "The path has a dot segment, an empty segment, an escaped slash or a "
                     "character that servers read in different ways. Send the plain path."};
    }
    if (const Route* route = find_route(call.request.path)) {
      return enter(*route, call);
    }
    if (call.request.header("content-type").value_or("").starts_with("application/grpc")) {
      // Its body is a stream of messages, and the next may wait for an answer.
      call.buffering = Buffering::none;
      call.bounded_body = false;
    }
    return std::nullopt;
  }

  [[nodiscard]] Verdict authorize(const Call& call) const override {
    if (needs_proof_ && call.request.anonymous()) {
      return Refusal{Reason::unauthorized,
                     "The API key is missing or unknown. Send a valid one as Authorization: "
                     "Bearer KEY or as x-api-key: KEY."};
    }
    if (guarded_ && !passes(call)) {
      const std::string why = call.upgrade
                                  ? "A tunnel on this path could not be metered."
                                  : "This path is of no inference API that the gateway knows.";
      return Refusal{
          Reason::no_route,
          why + " To let it through, add it to passPaths of the Backend " + backend_.name + "."};
    }
    return std::nullopt;
  }

 private:
  // Engines serve unguarded control routes beside their API, and a tunnel cannot be metered.
  [[nodiscard]] bool passes(const Call& call) const {
    const std::string_view path = call.request.path;
    const auto covers = [path](const std::string& prefix) { return has_path_prefix(path, prefix); };
    // Under /v1/models/, other methods delete a model or, in KServe, run it.
    const bool known = only_asks(call) ? find_route(path) != nullptr : body_names_model(call);
    return (known && !call.upgrade) || std::ranges::any_of(backend_.pass_paths, covers);
  }

  const config::Backend& backend_;
  bool needs_proof_;
  bool guarded_;
};

}  // namespace

std::unique_ptr<Protocol> inference_protocol(const config::Config& config,
                                             const config::Backend& backend) {
  return std::make_unique<Inference>(config, backend);
}

}  // namespace fairgate::policy
