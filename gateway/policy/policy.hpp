// A configuration made ready for deciding: which backend a request goes to, and how that backend
// reads and classifies it. Immutable, so any thread may use it.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "apf/classifier.hpp"
#include "config/config.hpp"
#include "gateway/policy/call.hpp"
#include "gateway/policy/protocol.hpp"

namespace fairgate::policy {

// Reads what every protocol reads alike. False if the path cannot be decoded.
[[nodiscard]] bool read_request_line(std::string_view method, std::string_view target, Call& call);

struct Backend {
  std::size_t index = 0;  // Among the configuration's backends.
  const config::Backend& settings;
  std::unique_ptr<Protocol> protocol;
  apf::Classifier classifier;
  bool limits_tokens = false;

  [[nodiscard]] bool is_kubernetes() const {
    return settings.protocol == config::Protocol::kubernetes;
  }

  [[nodiscard]] bool serves_model(std::string_view model) const;

  // Leaves the call unclassified if APF is off or does not apply to it.
  void classify(Call& call) const;
  // Of a classified call.
  [[nodiscard]] const apf::FlowSchema& schema_of(const Call& call) const {
    return classifier.schemas()[call.classification->schema];
  }
  [[nodiscard]] const apf::PriorityLevel& level_of(const Call& call) const {
    return classifier.levels()[call.classification->level];
  }
  [[nodiscard]] Duration wait_limit(const Call& call) const;
};

class Policy {
 public:
  explicit Policy(config::Config config);
  Policy(const Policy&) = delete;

  struct Routed {
    const Backend* backend = nullptr;  // Null if none matches.
    Verdict refusal;
  };
  // Finds the backend, and has its protocol read the request line into `call`. If the body names a
  // model, the backend is only the first that might serve it, until `route_by_model`.
  [[nodiscard]] Routed route(std::string_view method, std::string_view target,
                             std::string_view host, Call& call) const;
  [[nodiscard]] Routed route_by_model(std::string_view host, const Call& call) const;
  // Both steps, where the model is known without a body.
  [[nodiscard]] Routed route(std::string_view method, std::string_view target,
                             std::string_view host, std::string_view model, Call& call) const;

  // The inference backends that a host reaches.
  [[nodiscard]] std::vector<const Backend*> model_backends(std::string_view host) const;
  // While the call's model is unknown, the largest bound of any backend that might serve it.
  [[nodiscard]] std::size_t max_body_bytes(const Backend& backend, const Call& call) const;

  // The shape of errors for a call that has no backend.
  [[nodiscard]] Dialect dialect() const { return backends_.front().protocol->dialect(); }
  [[nodiscard]] const config::Config& config() const { return config_; }
  [[nodiscard]] const std::vector<Backend>& backends() const { return backends_; }

 private:
  [[nodiscard]] const Backend* find_by_head(std::string_view host, std::string_view path) const;

  config::Config config_;
  std::vector<Backend> backends_;
  std::size_t largest_body_ = 0;  // Of the inference backends.
};

}  // namespace fairgate::policy
