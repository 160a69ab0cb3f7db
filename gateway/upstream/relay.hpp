// Carries one request to a server and its reply back. Until a reply begins, it sends the request
// again where that is safe: any request that no server saw or that a stopping apiserver turned
// away, and once a GET or HEAD that one may have.
#pragma once

#include <optional>
#include <string>

#include "gateway/http/stream.hpp"
#include "gateway/upstream/fleet.hpp"

namespace fairgate::upstream {

// A request's body, or the part of it that has arrived and has not been sent for good.
struct RequestBody {
  std::string bytes;
  bool complete = false;
  bool whole = true;  // No part has been dropped, so the request can be sent again.
};

class Relay final : http::Stream::Handler {
 public:
  class Listener {
   public:
    virtual void on_reply_coming() = 0;  // Only a hint.
    virtual void on_reply_head(http::HeadPtr head) = 0;
    virtual void on_reply_data(std::string_view data) = 0;
    virtual void on_reply_end(http::HeadPtr trailers) = 0;
    virtual void on_reply_fault(const http::Fault& fault) = 0;
    virtual void on_body_sent() = 0;  // The RequestBody has been emptied.

   protected:
    ~Listener() = default;
  };

  // All of these outlive the Relay's use.
  struct Order {
    Listener& listener;
    Fleet& fleet;
    Pool& pool;
    const config::Timeouts& timeouts;
    http::Head& request;
    RequestBody& body;
    std::optional<Duration> head_timeout;
    std::optional<Duration> body_timeout;  // Between two reads.
    Wish wish;
    bool repeatable = false;
    bool from_apiserver = false;  // The reply is an apiserver's, not a pod's that it passes on.
    Pool::Sharing sharing = Pool::Sharing::in_turn;
  };

  explicit Relay(const Order& order) : order_{order} {}
  ~Relay() = default;

  void start() { attempt(false); }  // May call the listener at once.
  void send_body();                 // Call it when more of the body, or its end, has arrived.
  void pause(bool paused);
  void cancel();  // The listener hears nothing more.
  [[nodiscard]] http::Stream& stream() const { return *stream_; }  // Until it is cancelled.

 private:
  // A short reply that may say that the server did not run the request.
  struct Notice {
    http::HeadPtr head;
    std::string body;
  };

  void attempt(bool repeat);
  [[nodiscard]] bool may_try_again() const;
  [[nodiscard]] bool may_be_notice(const http::Head& head) const;
  void pass_head(http::HeadPtr head);
  [[nodiscard]] bool pass_notice();
  void drop_sent_body();

  void on_head_coming() override { order_.listener.on_reply_coming(); }
  void on_head(http::HeadPtr head) override;
  void on_data(std::string_view data) override;
  void on_end(http::HeadPtr trailers) override;
  void on_drained() override;
  void on_fault(const http::Fault& fault) override;

  Order order_;
  std::optional<Fleet::Lease> lease_;
  http::StreamPtr stream_;
  std::unique_ptr<Notice> notice_;  // Held back until it is whole.
  std::size_t body_sent_ = 0;
  std::uint16_t attempts_ = 0;
  bool repeated_ = false;
  bool request_ended_ = false;
  bool answered_ = false;
};

}  // namespace fairgate::upstream
