// An established watch on its way to a client. It says when the replay of existing objects is over,
// and passes events on whole, so that the watch can be ended between two of them at any time.
//
// An informer resumes a watch that ends normally. It lists everything again after one that breaks,
// or that ends within a second with no event (client-go, tools/cache/reflector.go).
#pragma once

#include <memory>
#include <string>

#include "gateway/cluster/ledger.hpp"
#include "gateway/http/head.hpp"
#include "gateway/net/loop.hpp"
#include "gateway/policy/kubernetes/replies.hpp"

namespace fairgate::cluster {

class Watch {
 public:
  class Listener {
   public:
    virtual void on_events(std::string_view bytes) = 0;
    virtual void on_replayed() = 0;  // May come from the constructor.
    virtual void on_watch_over() = 0;
    [[nodiscard]] virtual bool is_behind() const = 0;  // The client has not taken all events yet.

   protected:
    ~Listener() = default;
  };

  // Whether this reply to a watch is a stream of events, and not an error or an upgrade.
  [[nodiscard]] static bool begins_with(const http::Head& reply) {
    return reply.status == 200 && reply.has_body && !reply.content_length;
  }

  // The listener, ledger and call outlive it.
  Watch(net::Loop& loop, Listener& listener, Ledger& ledger, const policy::Call& call,
        const http::Head& reply);
  Watch(const Watch&) = delete;
  ~Watch() { stop(); }

  void on_data(std::string_view data);
  // No more data will come. What is held of an event is passed on if the upstream `completed` its
  // reply, else dropped. `on_watch_over` follows, at once or within about a second.
  void finish(bool completed);
  void stop();  // The listener hears nothing more.

  [[nodiscard]] std::size_t held() const { return partial_.size(); }

 private:
  void pass_on(std::string_view events);
  void release_partial();
  void check_pace();
  void end_replay();

  net::Loop& loop_;
  Listener& listener_;
  Ledger& ledger_;
  const policy::Call& call_;
  policy::EventFraming framing_;
  policy::Replay replay_;
  Instant began_;
  std::uint64_t bytes_ = 0;
  std::uint64_t bytes_at_check_ = 0;
  std::string partial_;  // The start of an event.
  net::Timer timer_;     // During the replay, to check its pace. After it, for a delayed end.
  net::Timer partial_timer_;
  bool stopped_ = false;
};

}  // namespace fairgate::cluster
