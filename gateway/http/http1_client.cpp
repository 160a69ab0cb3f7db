#include "gateway/http/http1_client.hpp"

namespace fairgate::http {

namespace {

using namespace std::chrono_literals;

// llama.cpp closes a connection just after an event stream, without saying that it will. A POST
// that crossed that close could not be sent again, so such a connection is not reused at once.
constexpr Duration rest_after_events = 1s;

bool is_event_stream(const Head& reply) {
  return !reply.content_length &&
         reply.find("content-type").value_or("").starts_with("text/event-stream");
}

}  // namespace

std::unique_ptr<net::Transport> connect_to(net::Loop& loop, net::Transport::Handler& handler,
                                           const net::SocketAddress& server,
                                           net::TlsSession session) {
  // A stream's own timeout covers a server that reads slowly: it may be busy, not stalled.
  constexpr Duration never = 24h * 365;
  return std::make_unique<net::Transport>(loop, handler, server, std::move(session), never);
}

Http1Client::Http1Client(net::Loop& loop, std::shared_ptr<IdleConnections> idle,
                         Duration idle_limit)
    : Http1Connection{loop, Reads::replies}, idle_{std::move(idle)}, idle_limit_{idle_limit} {}

Http1Client::Http1Client(net::Loop& loop, const net::SocketAddress& server, net::TlsSession session,
                         std::shared_ptr<IdleConnections> idle, const config::Timeouts& timeouts)
    : Http1Client{loop, std::move(idle), timeouts.upstream_idle} {
  transport_ = connect_to(loop, *this, server, std::move(session));
  timer_.expire_after(timeouts.connect);
}

Http1Client::Http1Client(net::Loop& loop, std::unique_ptr<net::Transport> transport,
                         std::shared_ptr<IdleConnections> idle, const config::Timeouts& timeouts)
    : Http1Client{loop, std::move(idle), timeouts.upstream_idle} {
  transport_ = std::move(transport);
  transport_->hand_to(*this);
  connected_ = true;
  become_idle();
}

StreamPtr Http1Client::open(Stream::Handler& handler) {
  net::ListHook<Http1Client>::unlink();
  handler_ = &handler;
  sent_ = received_ = Progress::head;
  written_before_ = transport_->written();
  reusable_ = false;
  return StreamPtr{this};
}

void Http1Client::send_head(const Head& request) {
  upgrade_ = request.upgrade;
  reader_.expect_no_body(request.method == "HEAD");
  const Framing framing = request.content_length ? Framing::length : Framing::chunked;
  write_head(
      {request.method, " ", request.target, " HTTP/1.1\r\nHost: ", request.authority, "\r\n"},
      request, request.has_body ? framing : Framing::none);
}

void Http1Client::on_open() {
  connected_ = true;
  written_before_ = transport_->written();
  await_peer();
}

void Http1Client::restart_timeout() {
  if (connected_) await_peer();
}

void Http1Client::on_bytes(std::string_view bytes) {
  // Bytes that come before a request has left cannot be its reply.
  if (handler_ == nullptr || transport_->written() == written_before_) {
    return on_broken("the server spoke unasked");
  }
  if (received_ == Progress::head) handler_->on_head_coming();
  await_peer();
  consume(bytes);
}

bool Http1Client::wants_input() const {
  return handler_ != nullptr && received_ != Progress::ended;
}

void Http1Client::received_head(HeadPtr reply) {
  if (reply->status == 101) {
    if (upgrade_.empty() || reply->upgrade != upgrade_) {
      return received_fault(malformed("it switched protocols unasked"));
    }
    switch_protocols();
  } else if (!upgrade_.empty() && reply->status >= 200 && reply->status < 400) {
    return received_fault(malformed("it neither switched protocols nor refused to"));
  }
  if (!reply->is_interim()) received_ = Progress::body;
  needs_rest_ = is_event_stream(*reply);
  handler_->on_head(std::move(reply));
}

void Http1Client::received_end(HeadPtr trailers, bool more_follows) {
  reusable_ = reader_.hop().keep_alive && !more_follows && upgrade_.empty();
  timer_.cancel();
  handler_->on_end(std::move(trailers));
}

void Http1Client::received_fault(const Fault& fault) {
  net::ListHook<Http1Client>::unlink();
  close();
  // In a tunnel it matters even after the end of input, as more may be sent.
  if (wants_input() || (handler_ != nullptr && reader_.has_switched())) handler_->on_fault(fault);
}

void Http1Client::on_eof() {
  if (!wants_input() || !reader_.ends_at_eof())
    return on_broken("the server closed the connection");
  received_ = Progress::ended;
  received_end(nullptr, false);
}

void Http1Client::on_broken(std::string_view cause) {
  using Kind = Fault::Kind;
  const bool untouched = transport_->written() <= written_before_;
  const Kind lost = untouched ? Kind::unprocessed : Kind::closed;
  received_fault({connected_ ? lost : Kind::unreachable, cause});
}

void Http1Client::on_timer() {
  if (!connected_) return on_broken("connecting timed out");
  if (handler_ == nullptr && std::exchange(needs_rest_, false)) return become_idle();
  received_fault({Fault::Kind::timed_out, "the server was silent for too long"});
}

void Http1Client::release() {
  handler_ = nullptr;
  if (!reusable_ || sent_ != Progress::ended || !transport_->can_send() || unsent() > 0 ||
      transport_->may_read()) {
    return close();
  }
  pause(false);
  if (needs_rest_) return timer_.expire_after(rest_after_events);
  become_idle();
}

void Http1Client::become_idle() {
  // A connection is retired before the server would close it, which could cross a new request.
  const auto& announced = reader_.hop().idle_limit;
  timer_.expire_after(announced ? std::min(idle_limit_, Duration{*announced} * 3 / 4)
                                : idle_limit_);
  idle_->push_front(*this);
}

}  // namespace fairgate::http
