// Follows one inference request: reads its body, counts its reply, and notes both for the backend.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "gateway/policy/inference/reply.hpp"
#include "gateway/snapshot.hpp"

namespace fairgate::inference {

class Metering final {
 public:
  // All of these outlive it.
  struct Order {
    http::Head& request;
    std::string& body;
    policy::Call& call;
    admission::Ticket& ticket;
    Instant arrived;
  };

  // An upstream's error that the client need not see if it is about a bound of our own.
  struct Withheld {
    http::HeadPtr head;
    std::string body;
  };

  explicit Metering(const Order& order) : order_{order} {}

  // Once the body is whole: moves `backend` to the one for its model, classifies and prices the
  // call, and makes the body ready to be sent.
  [[nodiscard]] policy::Verdict read_request(const gateway::Snapshot& snapshot,
                                             const gateway::Backend*& backend);
  void on_forwarded();

  // Leaves `reply` null if it is withheld.
  void on_reply_head(http::HeadPtr& reply);
  // Returns what the client gets now, which lasts until the thread's next call.
  [[nodiscard]] std::string_view on_reply_data(std::string_view data, Instant now);
  [[nodiscard]] std::string_view held() const { return reply_ ? reply_->held() : ""; }

  [[nodiscard]] std::unique_ptr<Withheld> take_withheld() { return std::move(withheld_); }
  // Takes our own bound out of the request if that would cure the error. Either way no further
  // error is withheld.
  [[nodiscard]] bool cure(const Withheld& error);

  [[nodiscard]] bool is_streaming() const { return reply_ && reply_->is_stream(); }
  // Empty if the reply has no place for one.
  [[nodiscard]] std::string error_event(const policy::Refusal& refusal) const;

  void record(gateway::BackendState& backend) const;

 private:
  void prepare(const gateway::Snapshot& snapshot, const gateway::Backend& backend,
               const policy::Outline& outline);
  void time_tokens(std::int64_t events, Instant now);

  Order order_;
  policy::InputSize input_;
  policy::Prepared prepared_;
  std::optional<policy::ReplyMeter> reply_;  // Only of a success.
  std::unique_ptr<Withheld> withheld_;
  std::optional<Duration> first_token_;
  Instant last_token_;
  policy::TokenGaps gaps_;
};

}  // namespace fairgate::inference
