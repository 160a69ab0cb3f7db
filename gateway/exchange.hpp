// One request from its head to its record, between two Streams of any HTTP version. It owns itself.
//
// Invariant: however it goes, `end` runs once, and that returns the Ticket, cancels the upstream
// call and writes the record.
#pragma once

#include <optional>

#include "gateway/admission/buffer_budget.hpp"
#include "gateway/admission/ticket.hpp"
#include "gateway/cluster/observer.hpp"
#include "gateway/cluster/watch.hpp"
#include "gateway/http/tunnel.hpp"
#include "gateway/inference/catalog.hpp"
#include "gateway/inference/metering.hpp"
#include "gateway/upstream/relay.hpp"
#include "gateway/worker.hpp"

namespace fairgate::gateway {

class Exchange final : public net::Resident,
                       public http::Stream::Handler,
                       admission::Ticket::Holder,
                       cluster::Watch::Listener,
                       upstream::Relay::Listener {
 public:
  Exchange(Worker& worker, http::StreamPtr client, const http::Peer& peer);

  void drain() override;

 private:
  enum class Phase : std::uint8_t { identifying, reading, queued, forwarded, ended };
  using Need = admission::BufferBudget::Claim::Need;

  // The path of a request, in order.
  void on_head(http::HeadPtr head) override;
  [[nodiscard]] policy::Verdict route();
  void identify();
  void identify_again();
  void classify();
  void read_body();
  [[nodiscard]] bool make_room_for_body(std::uint64_t length);
  void on_data(std::string_view data) override;
  void on_end(http::HeadPtr trailers) override;
  [[nodiscard]] policy::Verdict read_request();
  void queue();
  void on_admitted() override;
  [[nodiscard]] bool list_models();
  void forward();
  void on_body_sent() override;
  void on_reply_coming() override;
  void on_reply_head(http::HeadPtr reply) override;
  void travel_light();
  void open_tunnel(http::Head& reply);
  void on_reply_data(std::string_view data) override;
  void on_drained() override;
  void on_reply_end(http::HeadPtr trailers) override;
  void end_metered_reply(const http::Head* trailers);
  void end();
  void record();

  // A watch's reply takes this way round.
  void on_events(std::string_view bytes) override { send_reply_data(bytes); }
  bool end_watch();
  void on_replayed() override { ticket_.release_seats(); }
  void on_watch_over() override { send_reply_end(nullptr); }
  [[nodiscard]] bool is_behind() const override { return client_->unsent() > 0; }

  // The ways off it.
  void on_refused(const policy::Refusal& refusal) override;
  void on_preempted() override;
  void interrupt(const policy::Refusal& refusal);
  void on_hangup() override;
  void on_fault(const http::Fault& fault) override;
  void on_reply_fault(const http::Fault& fault) override;
  void on_evicted();
  void answer(http::Head& reply, std::string_view body);
  void cut(std::string_view why);

  void send_reply_head(http::Head& reply);
  void send_reply_data(std::string_view data);
  void send_reply_end(const http::Head* trailers);
  void hold_back_reply();
  [[nodiscard]] upstream::Pool::Sharing sharing() const;
  [[nodiscard]] bool claim_buffers(Need need);
  [[nodiscard]] const config::Backend& settings() const { return backend_->policy.settings; }
  [[nodiscard]] std::size_t max_body_bytes() const {
    return snapshot_->policy.max_body_bytes(backend_->policy, call_);
  }
  [[nodiscard]] const config::Bounds& bounds() const { return snapshot_->gateway().bounds; }

  Worker& worker_;
  std::shared_ptr<const Snapshot> snapshot_;
  const http::Peer& peer_;
  http::StreamPtr client_;
  http::HeadPtr request_;
  const Backend* backend_ = nullptr;
  std::unique_ptr<identity::Caller> caller_ = std::make_unique<identity::Caller>();
  std::shared_ptr<const policy::Identity>
      identity_;  // What the call views, once `caller_` is gone.
  std::unique_ptr<identity::Wait> identity_wait_;
  policy::Call call_;
  upstream::RequestBody body_;
  std::uint64_t body_bytes_ = 0;  // All that has arrived.
  admission::BufferBudget::Claim buffers_;
  admission::Ticket ticket_;
  std::optional<upstream::Relay> relay_;
  std::unique_ptr<cluster::Observer> observer_;
  std::unique_ptr<cluster::Watch> watch_;
  std::unique_ptr<http::Tunnel> tunnel_;
  std::unique_ptr<inference::Metering> metering_;
  std::shared_ptr<inference::Catalog> catalog_;
  Instant arrived_;
  record::Outcome outcome_;
  upstream::Channel channel_ = upstream::Channel::pass_through;
  Phase phase_ = Phase::identifying;
  bool watch_ending_ = false;
};

}  // namespace fairgate::gateway
