#include "gateway/exchange.hpp"

#include "gateway/faults.hpp"
#include "gateway/fields.hpp"
#include "gateway/net/prefetch.hpp"
#include "gateway/policy/errors.hpp"

namespace fairgate::gateway {
namespace {

using policy::Buffering;
using policy::Hold;
using policy::Verdict;

// What is buffered in each direction of a request that holds no seat, and so need not hurry.
constexpr std::size_t streaming_buffer_bytes = std::size_t{64} * 1024;
// A reply that has begun may pause for this long, so that a hung server does not keep seats for
// ever.
constexpr Duration longest_pause = std::chrono::minutes{10};

}  // namespace

Exchange::Exchange(Worker& worker, http::StreamPtr client, const http::Peer& peer)
    : Resident{worker.loop},
      worker_{worker},
      snapshot_{worker.snapshot},
      peer_{peer},
      client_{std::move(client)},
      buffers_{worker.state.buffers, loop(), [this] { on_evicted(); }},
      ticket_{loop(), worker.store, *this},
      arrived_{loop().now()} {
  call_.dialect = snapshot_->policy.dialect();
  call_.request.address = peer.address_text;
}

// ---- The path of a request ----

void Exchange::on_head(http::HeadPtr head) {
  request_ = std::move(head);
  call_.request.headers = request_.get();
  call_.upgrade = !request_->upgrade.empty();
  if (const Verdict refusal = route()) return on_refused(*refusal);
  identify();
}

Verdict Exchange::route() {
  auto [backend, refusal] = snapshot_->policy.route(request_->method, request_->target,
                                                    http::host_of(request_->authority), call_);
  if (backend != nullptr) backend_ = &snapshot_->backends[backend->index];
  return std::move(refusal);
}

void Exchange::identify() {
  *caller_ = snapshot_->identifier.identify(peer_, *request_);
  identity::Finding finding;
  if (const auto& reviewer = backend_->state->reviewer) {
    finding = reviewer->confirm(
        {worker_.index, worker_.pool, snapshot_->gateway().timeouts, identity_wait_.get()},
        *request_, *caller_);
  }
  caller_->describe(call_);
  if (finding.refusal) return on_refused(*finding.refusal);
  if (!finding.pending) return classify();
  if (identity_wait_) return;
  identity_wait_ = std::make_unique<identity::Wait>(loop(), [this] { identify_again(); });
  identify();
}

// The body may have come meanwhile.
void Exchange::identify_again() {
  client_->pause(false);
  identify();
  if (phase_ == Phase::reading && body_.complete) queue();
}

void Exchange::classify() {
  phase_ = Phase::reading;
  if (identity_wait_) identity_wait_->stop();
  if (!backend_->policy.is_kubernetes()) call_.request.key_bucket = caller_->key_bucket;
  if (const Verdict refusal = backend_->policy.protocol->authorize(call_)) {
    return on_refused(*refusal);
  }
  backend_->policy.classify(call_);
  if (!pass_hop(*request_)) {
    http::Head reply;
    reply.status = 200;
    return answer(reply, "");
  }
  read_body();
}

// A request is queued only once its body is here, so that a slow sender holds no seat.
void Exchange::read_body() {
  const std::uint64_t length = request_->content_length.value_or(0);
  if (call_.bounded_body && length > max_body_bytes()) {
    return on_refused(body_too_large(max_body_bytes()));
  }
  if (call_.buffering == Buffering::none) client_->set_timeout(std::nullopt);
  if (!request_->has_body) return;
  ticket_.screen(backend_->entrance, call_);
  if (phase_ == Phase::ended) return;
  if (!make_room_for_body(length)) return on_refused(buffers_full(false));

  if (request_->expects_continue) {
    http::Head go_on;
    go_on.status = 100;
    client_->send_head(go_on);
  }
  if (call_.buffering == Buffering::none) queue();
}

// A length is only a promise, so it earns room ahead of the bytes only while few have made one.
bool Exchange::make_room_for_body(std::uint64_t length) {
  if (call_.buffering == Buffering::none) return true;
  const std::size_t room = policy::body_names_model(call_)
                               ? length + policy::body_slack_bytes
                               : std::min<std::uint64_t>(length, bounds().request_buffer_bytes);
  if (!buffers_.await_body(room)) return claim_buffers(Need::essential);
  body_.bytes.reserve(room);
  return true;
}

void Exchange::on_data(std::string_view data) {
  if (phase_ == Phase::ended) return;
  body_bytes_ += data.size();
  if (call_.bounded_body && body_bytes_ > max_body_bytes()) {
    return on_refused(body_too_large(max_body_bytes()));
  }
  body_.bytes += data;
  if (!claim_buffers(Need::essential)) return on_refused(buffers_full(relay_.has_value()));
  if (relay_) relay_->send_body();

  const bool streams = call_.buffering == Buffering::none;
  if (body_.bytes.size() > (streams ? streaming_buffer_bytes : bounds().request_buffer_bytes) &&
      call_.buffering != Buffering::whole) {
    client_->pause(true);
    if (phase_ == Phase::reading) queue();
  }
}

// A request's trailers are dropped: nothing in them was classified.
void Exchange::on_end(http::HeadPtr /*trailers*/) {
  if (phase_ == Phase::ended) return;
  body_.complete = true;
  client_->pause(false);
  if (relay_) return relay_->send_body();
  if (request_->has_body) request_->content_length = body_.bytes.size();
  if (phase_ == Phase::reading) queue();
}

Verdict Exchange::read_request() {
  if (!policy::body_names_model(call_)) return std::nullopt;
  metering_ = std::make_unique<inference::Metering>(
      inference::Metering::Order{*request_, body_.bytes, call_, ticket_, arrived_});
  return metering_->read_request(*snapshot_, backend_);
}

void Exchange::queue() {
  buffers_.stop_awaiting();
  if (const Verdict refusal = read_request()) return on_refused(*refusal);
  phase_ = Phase::queued;
  backend_->state->ledger.price(call_, loop().now());
  ticket_.request(backend_->entrance, call_, body_.bytes);
}

void Exchange::on_admitted() {
  phase_ = Phase::forwarded;
  if (relay_) return forward();  // It has been preempted, and its head is ready.
  if (call_.route != nullptr && !metering_ && list_models()) return;
  vouch_for(*request_, *caller_, peer_);
  if (backend_->policy.is_kubernetes()) {
    ensure_audit_id(*request_, worker_.random);
    channel_ = carry_identity(*request_, *caller_);
  } else if (snapshot_->identifier.checks_keys() || !backend_->authorization.empty()) {
    replace_key(*request_, backend_->authorization);
  }
  forward();
}

bool Exchange::list_models() {
  catalog_ = inference::list_models(worker_, *snapshot_, *request_, call_, [this](auto list) {
    if (!list)
      return on_reply_fault({http::Fault::Kind::unreachable, "none has listed its models"});
    http::Head reply;
    reply.status = 200;
    reply.add("Content-Type", "application/json");
    answer(reply, *list);
  });
  return catalog_ != nullptr;
}

void Exchange::forward() {
  if (metering_) metering_->on_forwarded();
  const std::optional timeout = settings().timeout;
  const std::optional pause = std::max(settings().timeout, longest_pause);
  relay_.emplace(upstream::Relay::Order{
      .listener = *this,
      .fleet = backend_->state->fleet,
      .pool = worker_.pool,
      .timeouts = snapshot_->gateway().timeouts,
      .request = *request_,
      .body = body_,
      // A followed log may have no head until its first line. An upgrade is answered at once.
      .head_timeout = call_.hold == Hold::never && !call_.upgrade ? std::nullopt : timeout,
      .body_timeout = call_.long_running() ? std::nullopt : pause,
      .wish = {.channel = channel_,
               .lasting = call_.long_running() || call_.upgrade,
               .affinity = call_.affinity},
      .repeatable = call_.repeatable && !call_.upgrade,
      .from_apiserver = backend_->policy.is_kubernetes() && call_.hold != Hold::never,
      .sharing = sharing(),
  });
  relay_->start();
}

upstream::Pool::Sharing Exchange::sharing() const {
  using Sharing = upstream::Pool::Sharing;
  if (call_.upgrade) return Sharing::none;
  const bool doubtful = backend_->policy.is_kubernetes() && call_.request.anonymous();
  return doubtful ? Sharing::in_turn : Sharing::multiplexed;
}

void Exchange::on_body_sent() {
  static_cast<void>(claim_buffers(Need::optional));
  client_->pause(false);
}

void Exchange::on_reply_coming() {
  net::prefetch(this, sizeof *this);
  ticket_.prefetch();
}

void Exchange::on_reply_head(http::HeadPtr reply) {
  if (reply->is_interim()) {
    client_->send_head(*reply);
    return hold_back_reply();
  }
  if (reply->status == 101) return open_tunnel(*reply);
  if (metering_) metering_->on_reply_head(reply);
  if (!reply) return;
  if (call_.hold == Hold::until_established && cluster::Watch::begins_with(*reply)) {
    watch_ = std::make_unique<cluster::Watch>(loop(), static_cast<cluster::Watch::Listener&>(*this),
                                              backend_->state->ledger, call_, *reply);
  } else if (backend_->policy.is_kubernetes()) {
    if (call_.hold == Hold::until_established) ticket_.release_seats();
    observer_ = cluster::Observer::of(call_, *reply);
  }
  set_aside_refusal_fields(*reply);
  send_reply_head(*reply);
  ticket_.forget_paid_limits();
  if (!reply->content_length) travel_light();
}

// A stream may stay open for hours, beside thousands of others.
void Exchange::travel_light() {
  identity_ = caller_->owner();
  caller_.reset();
  keep_only_recorded_fields(*request_, backend_->policy);
}

void Exchange::open_tunnel(http::Head& reply) {
  ticket_.release_seats();
  static_cast<void>(buffers_.resize(0, call_.request, Need::optional));
  set_aside_refusal_fields(reply);
  send_reply_head(reply);
  tunnel_ = std::make_unique<http::Tunnel>(loop(), *client_, relay_->stream(),
                                           snapshot_->gateway().timeouts.stall, [this] { end(); });
}

void Exchange::send_reply_head(http::Head& reply) {
  outcome_.status = reply.status;
  if (call_.classification) {
    stamp(reply, backend_->policy, call_);
    if (worker_.state.settings.debug_headers) {
      add_debug_fields(reply, backend_->policy, call_, ticket_.seats(), ticket_.waited());
    }
  }
  ticket_.describe_limits(reply);
  client_->send_head(reply);
}

void Exchange::on_reply_data(std::string_view data) {
  if (watch_) return watch_->on_data(data);
  if (observer_) observer_->on_data(data);
  if (metering_) data = metering_->on_reply_data(data, loop().now());
  if (!data.empty()) send_reply_data(data);
}

void Exchange::send_reply_data(std::string_view data) {
  outcome_.reply_bytes += data.size();
  client_->send_data(data);
  hold_back_reply();
}

// A reply is buffered so that its seats are free before a slow client has read it. Past the bound
// the upstream has to wait, until the client reads on or its connection stalls.
void Exchange::hold_back_reply() {
  const std::size_t bound =
      call_.long_running() ? streaming_buffer_bytes : bounds().reply_buffer_bytes;
  if (!claim_buffers(Need::optional) || client_->unsent() > bound) relay_->pause(true);
}

void Exchange::on_drained() {
  if (phase_ == Phase::ended) return end();
  if (!buffers_.empty()) static_cast<void>(claim_buffers(Need::optional));
  if (relay_) relay_->pause(false);
}

void Exchange::on_reply_end(http::HeadPtr trailers) {
  if (watch_) return watch_->finish(true);
  if (metering_) return end_metered_reply(trailers.get());
  send_reply_end(trailers.get());
}

void Exchange::end_metered_reply(const http::Head* trailers) {
  if (const std::unique_ptr error = metering_->take_withheld()) {
    if (metering_->cure(*error)) return forward();
    on_reply_head(std::move(error->head));
    send_reply_data(error->body);
  }
  if (!metering_->held().empty()) send_reply_data(metering_->held());
  send_reply_end(trailers);
}

void Exchange::send_reply_end(const http::Head* trailers) {
  client_->send_end(trailers);
  end();
}

void Exchange::drain() {
  if (!watch_ || watch_ending_ || phase_ == Phase::ended) return;
  if (worker_.state.lifecycle.watch_pacer.take_turn(loop().now())) end_watch();
}

// Ends an established watch between two events, so that an informer resumes it elsewhere. It may
// take up to about a second. False if this is no such watch.
bool Exchange::end_watch() {
  if (!watch_ || phase_ == Phase::ended) return false;
  watch_ending_ = true;
  relay_->cancel();
  watch_->finish(false);
  return true;
}

void Exchange::end() {
  if (std::exchange(phase_, Phase::ended) != Phase::ended) {
    if (identity_wait_) identity_wait_->stop();
    if (relay_) relay_->cancel();
    if (watch_) watch_->stop();
    if (tunnel_) outcome_.reply_bytes = tunnel_->bytes_from_server();
    if (observer_) observer_->finish(backend_->state->ledger, outcome_, loop().now());
    catalog_.reset();
    if (metering_) metering_->record(*backend_->state);
    ticket_.release();
    record();
    std::string{}.swap(body_.bytes);
    buffers_.stop_awaiting();
  }
  // A buffered reply counts against the budget until the client has it.
  if (!buffers_.empty()) static_cast<void>(claim_buffers(Need::optional));
  if (!buffers_.empty() && client_->unsent() > 0) return;
  client_.reset();
  dispose();
}

void Exchange::record() {
  outcome_.tokens = ticket_.tokens();
  outcome_.seats = ticket_.seats();
  outcome_.waited = ticket_.waited();
  outcome_.duration = loop().now() - arrived_;
  const Duration served = std::max(outcome_.duration - outcome_.waited, Duration{});
  loop().hold_next_turn(worker_.cadence.note(served, loop().now()));
  auto& counters = backend_ != nullptr ? backend_->state->counters : worker_.state.unrouted;
  counters[worker_.index].add(outcome_);
  const policy::Backend* backend = backend_ != nullptr ? &backend_->policy : nullptr;
  worker_.state.flows.add(worker_.index, call_, backend, outcome_, loop().now());
  if (worker_.access_log) worker_.access_log->write(call_, backend, outcome_);
}

bool Exchange::claim_buffers(Need need) {
  const std::size_t held = body_.bytes.size() + (watch_ ? watch_->held() : 0);
  return buffers_.resize(held + client_->unsent(), call_.request, need);
}

// ---- The ways off it ----

void Exchange::on_refused(const policy::Refusal& refusal) {
  if (outcome_.status != 0) return interrupt(refusal);
  outcome_.refusal = refusal.reason;
  outcome_.limit = refusal.limit;
  http::Head reply;
  describe_refusal(reply, refusal, call_);
  answer(reply, policy::error_body(call_.dialect, refusal));
}

// Only work on a model can be thrown away, and a whole reply that has begun needs no more of it.
void Exchange::on_preempted() {
  if (!call_.demand) return;
  if (outcome_.status == 0 && body_.whole) {
    relay_->cancel();
    phase_ = Phase::queued;
    ticket_.requeue();
  } else if (outcome_.status == 0 || metering_->is_streaming()) {
    on_refused(policy::preempted());
  }
}

// Ends a reply that has begun: with an error event, if it is a stream that has a place for one.
void Exchange::interrupt(const policy::Refusal& refusal) {
  const std::string event =
      metering_ && phase_ != Phase::ended ? metering_->error_event(refusal) : "";
  if (!event.empty()) {
    send_reply_data(event);
    client_->send_end(nullptr);
  }
  cut(refusal.word());
}

void Exchange::answer(http::Head& reply, std::string_view body) {
  reply.has_body = !body.empty();
  reply.content_length = outcome_.reply_bytes = body.size();
  send_reply_head(reply);
  client_->send_data(body);
  client_->send_end(nullptr);
  end();
}

// Lets go of the client without ending its reply, so that it sees the failure.
void Exchange::cut(std::string_view why) {
  outcome_.cut = why;
  end();
}

void Exchange::on_hangup() {
  if (ticket_.is_waiting() || call_.hold == Hold::until_established) cut("client-left");
}

void Exchange::on_fault(const http::Fault& fault) {
  if (fault.kind == http::Fault::Kind::closed) return cut("client-left");
  on_refused(client_fault(fault));
}

void Exchange::on_reply_fault(const http::Fault& fault) {
  using Kind = http::Fault::Kind;
  if (fault.kind == Kind::unreachable || fault.kind == Kind::unprocessed) ticket_.waive();
  if (end_watch()) return;
  const policy::Refusal refusal = upstream_fault(fault, call_);
  outcome_.status != 0 ? cut(refusal.word()) : on_refused(refusal);
}

void Exchange::on_evicted() {
  if (!client_) return;
  if (outcome_.status == 0) return on_refused(buffers_full(relay_.has_value()));
  client_->abort();
  cut(buffers_full(true).word());
}

}  // namespace fairgate::gateway
