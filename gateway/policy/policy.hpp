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

  [[nodiscard]] bool is_kubernetes() const {
    return settings.protocol == config::Protocol::kubernetes;
  }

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
  // Finds the backend, and has its protocol read the request line into `call`.
  [[nodiscard]] Routed route(std::string_view method, std::string_view target,
                             std::string_view host, Call& call) const;

  // The shape of errors for a call that has no backend.
  [[nodiscard]] Dialect dialect() const { return backends_.front().protocol->dialect(); }
  [[nodiscard]] const config::Config& config() const { return config_; }
  [[nodiscard]] const std::vector<Backend>& backends() const { return backends_; }

 private:
  config::Config config_;
  std::vector<Backend> backends_;
};

}  // namespace fairgate::policy
