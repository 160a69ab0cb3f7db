// From a request's outline to what it may use, and to the body that the engine is sent.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "gateway/policy/inference/outline.hpp"
#include "gateway/policy/tokens.hpp"

namespace fairgate::policy {

[[nodiscard]] bool is_compressed(const apf::Headers& fields);

// Outlines the body of a call whose route reads one, and checks the members that the gateway acts
// on. It may find that the call is of another route with the same path.
[[nodiscard]] Verdict read_request(Call& call, std::string& body, Outline& outline);

// Refuses the members with which an engine would report no usage.
[[nodiscard]] Verdict require_usage(const Outline& outline);

// What was done to a body, and what it now asks for.
struct Prepared {
  std::optional<std::int64_t> output;  // The bound of one sequence, if it has one.
  std::int64_t samples = 1;            // Sequences for each prompt.
  std::int64_t sequences = 1;
  bool hides_usage = false;  // Only the gateway asked for the stream's usage chunk.
  bool own_bound = false;    // The request named no bound, and was given the cap.
};

// Writes `cap` into every spelling of the output bound that asks for more, asks a stream for its
// usage and takes out `priority`. Every other byte stays as it is.
[[nodiscard]] Prepared prepare_request(const Route& route, const Outline& outline,
                                       std::optional<std::int64_t> cap, std::string& body);

// vLLM, SGLang and TGI refuse a bound that does not fit in the context beside the prompt. If an
// error says so, what is left of the context is under the cap, and the cap can be lifted.
[[nodiscard]] bool says_bound_exceeds_context(std::string_view error);
void lift_bound(const Route& route, const Outline& outline, std::string& body);

// For a request that had to give back a borrowed seat and cannot be queued again.
[[nodiscard]] Refusal preempted();

// Sets the call's demand, and its cost in the queue.
void price(const TokenDemand& demand, const config::Backend& backend, Call& call);

}  // namespace fairgate::policy
