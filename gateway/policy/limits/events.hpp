// The apiserver's EventRateLimit plugin (plugin/pkg/admission/eventratelimit), which here covers
// events.k8s.io as well. Unlike a RateLimit, each limit takes its token even if another refuses,
// and the key that was unused for longest is forgotten once `cacheSize` are known.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "config/limits.hpp"
#include "gateway/policy/call.hpp"
#include "gateway/policy/refusal.hpp"

namespace fairgate::policy {

// What the body of an Event says, as far as it could be read.
struct EventFacts {
  std::string name;
  std::string source_and_object;
};

// A dry run does not.
[[nodiscard]] bool writes_event(const Call& call);

// Reads JSON and Kubernetes' protobuf.
[[nodiscard]] EventFacts read_event(const apf::Request& request, std::string_view body);

class EventLimits {
 public:
  static constexpr const char* name = "EventRateLimit";

  EventLimits(const std::vector<config::EventLimit>& limits, const EventLimits* previous);

  [[nodiscard]] bool applies(const Call& call) const {
    return !limits_.empty() && writes_event(call);
  }
  [[nodiscard]] bool reads_body() const { return reads_body_; }
  // Of a call that they apply to. Under the limits' lock.
  [[nodiscard]] Verdict take(const Call& call, const EventFacts& facts, Instant now) const;
  [[nodiscard]] std::uint64_t refused() const { return *refused_; }  // Likewise.

 private:
  struct Buckets;
  struct Entry {
    config::EventLimit settings;
    std::shared_ptr<Buckets> buckets;
  };

  std::vector<Entry> limits_;
  std::shared_ptr<std::uint64_t> refused_;
  bool reads_body_ = false;
};

}  // namespace fairgate::policy
