// What differs between a `kubernetes` and an `inference` backend. Immutable; any thread may use it.
#pragma once

#include <memory>

#include "apf/job.hpp"
#include "config/config.hpp"
#include "gateway/policy/call.hpp"
#include "gateway/policy/refusal.hpp"

namespace fairgate::policy {

class Protocol {
 public:
  virtual ~Protocol() = default;

  // The shape of errors for a call whose head was not understood.
  [[nodiscard]] virtual Dialect dialect() const = 0;
  // Derives the call's attributes from its method, path and query.
  [[nodiscard]] virtual Verdict read_head(Call& call) const = 0;
  // Whether the identified caller may make this call at all.
  [[nodiscard]] virtual Verdict authorize(const Call& /*call*/) const { return std::nullopt; }
};

// These keep a reference to the configuration.
[[nodiscard]] std::unique_ptr<Protocol> kubernetes_protocol();
[[nodiscard]] std::unique_ptr<Protocol> inference_protocol(const config::Config& config,
                                                           const config::Backend& backend);

}  // namespace fairgate::policy
