// One request as the deciding code sees it. The steps of the request path fill it in, in order.
// Its views point into its own strings or into the request's head, so it stays in place.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "apf/classifier.hpp"
#include "apf/job.hpp"
#include "apf/request.hpp"
#include "apf/units.hpp"
#include "config/address.hpp"
#include "gateway/policy/tokens.hpp"

namespace fairgate::policy {

// The family of APIs that was called, which gives an error its shape.
enum class Dialect : std::uint8_t { kubernetes, openai, anthropic, tgi, ollama };

// For how long a request holds seats.
enum class Hold : std::uint8_t {
  whole_reply,
  until_established,  // A watch.
  never,              // Any other long-running request; flow control does not apply to it.
};

// How much of the body must have arrived before the request is queued.
enum class Buffering : std::uint8_t {
  none,
  up_to_bound,
  whole,  // The protocol reads it.
};

struct Route;

struct Call {
  Call() = default;
  Call(const Call&) = delete;

  apf::Request request;
  std::string_view raw_path;
  std::string_view query;
  const Route* route = nullptr;  // Of an inference API, unless the method does not call it.
  config::Address address;       // `request.address`, parsed.
  bool upgrade = false;          // It asks for a tunnel, which holds no seats once it is open.

  Dialect dialect = Dialect::openai;
  Hold hold = Hold::whole_reply;
  Buffering buffering = Buffering::up_to_bound;
  bool repeatable = false;               // Sending it twice does no harm.
  bool bounded_body = true;              // The backend's maxBodyBytes applies.
  std::optional<Duration> longest_wait;  // What the caller's own deadline leaves for queuing.

  std::optional<TokenDemand> demand;  // Of a request that is metered.
  std::uint64_t affinity = 0;  // Shared by the turns of one conversation; 0 if there is none.
  apf::Cost cost;

  std::optional<apf::Classification> classification;
  std::string flow;

  // What `request` views where the head does not hold it.
  std::string decoded_path;
  std::string derived_text;

  [[nodiscard]] bool long_running() const { return hold != Hold::whole_reply; }
};

}  // namespace fairgate::policy
