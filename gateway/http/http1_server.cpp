#include "gateway/http/http1_server.hpp"

#include <boost/beast/http/status.hpp>

#include "gateway/http/http2_server.hpp"
#include "gateway/net/validity.hpp"

namespace fairgate::http {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view status_line_start = "HTTP/1.1 ";
constexpr std::string_view http2_preface = "PRI * HTTP/2.0";

// Past this much unread input or unsent output, pipelined requests wait in the kernel.
constexpr std::size_t pipeline_bytes = std::size_t{64} * 1024;
// A body that nobody wants is read and dropped up to this size; a larger one ends the connection.
constexpr std::uint64_t skippable_body_bytes = std::uint64_t{256} * 1024;

// Closing with input unread would reset the connection and could destroy the reply (RFC 9112, 9.6).
constexpr Duration linger_per_read = 5s;
constexpr Duration linger_in_all = 30s;

// A client that hangs up during a reply has left, unless the reply goes on within this time and
// its socket takes it.
constexpr Duration hangup_grace = 200ms;

std::string_view reason_of(const Head& reply) {
  if (!reply.reason.empty()) return reply.reason;
  namespace beast = boost::beast::http;
  const beast::status known = beast::int_to_status(static_cast<unsigned>(reply.status));
  if (known == beast::status::unknown) return {};
  const auto reason = beast::obsolete_reason(known);
  return {reason.data(), reason.size()};
}

}  // namespace

Http1Server::Http1Server(net::Loop& loop, Service& service, Accepted accepted,
                         const config::Timeouts& timeouts)
    : Http1Connection{loop, Reads::requests},
      service_{service},
      slot_{std::move(accepted.slot)},
      timeouts_{timeouts},
      advancer_{loop, [this] { advance(); }} {
  peer_.address_text = accepted.peer.ip();
  peer_.address = config::Address::parse(peer_.address_text).value_or(config::Address{});
  net::Transport::Handler& handler = *this;
  transport_ = std::make_unique<net::Transport>(loop, handler, std::move(accepted.socket),
                                                std::move(accepted.session), timeouts.stall);
  timer_.expire_after(timeouts.handshake);
}

void Http1Server::on_open() {
  if (const SSL* tls = transport_->tls()) {
    peer_.certificate = net::certified_name(*tls);
    if (peer_.certificate) certified_until_ = loop().now() + net::validity_left(*tls);
    if (net::agreed_on_http2(*tls)) return pass_to_http2({});
  }
  head_begun_ = true;
  timer_.expire_after(timeouts_.head);
}

bool Http1Server::opens_with_preface(std::string_view bytes) const {
  return !used_ && unread_.size() < http2_preface.size() &&
         std::string{unread_}
             .append(bytes.substr(0, http2_preface.size()))
             .starts_with(http2_preface);
}

void Http1Server::pass_to_http2(std::string_view bytes) {
  timer_.cancel();
  lingering_ = true;  // So that nothing more is tried before it is deleted.
  dispose();
  auto* next = new Http2Server{loop(),           std::move(transport_), service_, std::move(peer_),
                               certified_until_, std::move(slot_),      timeouts_};
  if (!bytes.empty()) next->on_bytes(unread_.append(bytes));
  if (leaving_) next->drain();
}

void Http1Server::on_bytes(std::string_view bytes) {
  if (lingering_) return linger();
  if (opens_with_preface(bytes)) return pass_to_http2(bytes);
  consume(bytes);
  if (streaming_) {
    restart_timeout();
  } else if (!unread_.empty() && wants_input() && !std::exchange(head_begun_, true)) {
    timer_.expire_after(timeouts_.head);
  }
  if (unread_.size() > pipeline_bytes) transport_->pause(true);
}

bool Http1Server::wants_input() const {
  if (faulted_ || lingering_) return false;
  return streaming_ ? received_ != Progress::ended : unsent() < pipeline_bytes;
}

void Http1Server::open_stream() {
  streaming_ = used_ = true;
  head_begun_ = false;
  timeout_ = timeouts_.stall;
  handler_ = &service_.serve(StreamPtr{this}, peer_);
}

void Http1Server::received_head(HeadPtr request) {
  received_ = Progress::body;
  keep_alive_ = reader_.hop().keep_alive && request->upgrade.empty();
  old_client_ = request->version == 10;
  head_request_ = request->method == "HEAD";
  awaits_continue_ = request->expects_continue && request->has_body;
  request_length_ = request->has_body ? request->content_length : 0;
  if (loop().now() >= certified_until_) {
    peer_.certificate.reset();
    leaving_ = true;  // So that the client comes back with a newer one.
  }
  open_stream();
  handler_->on_head(std::move(request));
}

void Http1Server::received_end(HeadPtr trailers, bool /*more_follows*/) {
  if (handler_ == nullptr) return advancer_.this_turn();
  handler_->on_end(std::move(trailers));
  if (at_eof_ && !reader_.has_switched()) on_hangup();
}

void Http1Server::received_fault(const Fault& fault) {
  faulted_ = true;
  keep_alive_ = false;
  if (!streaming_) {
    old_client_ = head_request_ = false;
    open_stream();
  }
  timeout_.reset();
  if (handler_ == nullptr) return advancer_.this_turn();
  handler_->on_fault(fault);
}

void Http1Server::send_head(const Head& reply) {
  Framing framing = Framing::none;
  if (reply.is_interim()) {
    if (old_client_) return;
    if (reply.status == 100) awaits_continue_ = false;
  } else {
    if (leaving_ || (received_ != Progress::ended && !can_skip_request_body())) keep_alive_ = false;
    if (reply.has_body && !head_request_) {
      const Framing unsized = old_client_ ? Framing::until_close : Framing::chunked;
      framing = reply.content_length ? Framing::length : unsized;
    }
  }
  const std::string status = std::to_string(reply.status);
  // HTTP/2 can end a reply with its head and name no length.
  const bool empty =
      reply.may_have_body() && !reply.has_body && !reply.content_length && !head_request_;
  write_head(
      {status_line_start.substr(std::exchange(early_bytes_, 0)), status, " ", reason_of(reply),
       keep_alive_ || reply.status < 200 ? "\r\n" : "\r\nConnection: close\r\n",
       empty ? "Content-Length: 0\r\n" : ""},
      reply, framing);
  if (reply.status == 101) {
    switch_protocols();
    advancer_.this_turn();
  }
}

// Delivers what was held back until the 101, and the end if that has come.
void Http1Server::read_tunnel() {
  transport_->pause(paused_);
  consume({});
  if (!at_eof_ || received_ == Progress::ended) return;
  received_ = Progress::ended;
  received_end(nullptr, false);
}

bool Http1Server::can_skip_request_body() const {
  return !awaits_continue_ && request_length_ && *request_length_ <= skippable_body_bytes;
}

void Http1Server::restart_timeout() {
  if (!streaming_ || lingering_) return;
  doubted_ = false;
  await_peer();
}

void Http1Server::release() {
  handler_ = nullptr;
  if (sent_ != Progress::ended) {
    keep_alive_ = false;
    // Only a reset tells a client that a body with no framing is incomplete.
    if (framing_ == Framing::until_close) transport_->abort();
    if (sent_ == Progress::head) transport_->close();
  }
  advancer_.this_turn();
}

// With no handler on the connection: goes on to the next request, or towards the end.
void Http1Server::advance() {
  if (handler_ != nullptr && reader_.has_switched()) return read_tunnel();
  if (handler_ != nullptr || lingering_) return;
  if (!transport_->is_open()) return close();
  paused_ = false;
  transport_->pause(false);
  idle_since_ = loop().now();
  if (streaming_ && keep_alive_) {
    if (received_ != Progress::ended && !at_eof_) return set_timeout(linger_per_read);
    streaming_ = false;
    sent_ = received_ = Progress::head;
    framing_ = Framing::none;
    timer_.expire_after(timeouts_.idle);
  }
  if (keep_alive_ && !unread_.empty()) {
    on_bytes({});
    if (at_eof_ && received_ == Progress::body) return on_eof();
    if (streaming_ || !wants_input()) return;
  }
  if (!keep_alive_ || at_eof_) {
    lingering_ = true;
    timer_.cancel();
    transport_->finish_sending();
  }
}

// HTTP/1.1 can say goodbye only in a reply. Closing without one could cross a request, so it is for
// connections that have gone quiet.
void Http1Server::drain() {
  leaving_ = true;
  const auto since = idle_since();
  if (since && loop().now() - *since >= idle_grace && unread_.empty()) close();
}

std::optional<Instant> Http1Server::idle_since() const {
  const bool busy =
      handler_ != nullptr || received_ == Progress::body || unsent() > 0 || transport_->may_read();
  return busy ? std::nullopt : std::optional{idle_since_};
}

void Http1Server::on_drained() {
  idle_since_ = loop().now();
  if (lingering_) {
    if (at_eof_) return close();
    if (linger_end_ == Instant{}) linger_end_ = loop().now() + linger_in_all;
    return linger();
  }
  if (handler_ == nullptr && !unread_.empty()) advancer_.this_turn();
  Http1Connection::on_drained();
}

void Http1Server::linger() {
  if (linger_end_ == Instant{}) return;  // The reply is still being sent.
  timer_.expire_at(std::min(loop().now() + linger_per_read, linger_end_));
}

void Http1Server::on_eof() {
  at_eof_ = true;
  if (lingering_) {
    if (unsent() == 0) close();
  } else if (handler_ == nullptr) {
    advancer_.this_turn();
  } else if (reader_.has_switched()) {
    read_tunnel();
  } else if (received_ != Progress::ended) {
    on_broken("the client left during its request");
  } else {
    on_hangup();
  }
}

void Http1Server::on_hangup() {
  if (handler_ == nullptr) return;
  if (!transport_->can_send()) return on_broken("the client left");
  handler_->on_hangup();
  if (handler_ != nullptr && !reader_.has_switched()) probe_client();
}

// A client that closed and one that only shut its sending side look alike until something is sent:
// the first then answers with a reset. Before a reply, its first byte is known and can be sent now.
void Http1Server::probe_client() {
  if (sent_ == Progress::head) {
    if (early_bytes_ == 0) transport_->send(status_line_start.substr(0, ++early_bytes_));
  } else if (sent_ == Progress::body && unsent() == 0) {
    doubted_ = true;
    timer_.expire_after(hangup_grace);
  }
}

void Http1Server::on_broken(std::string_view cause) {
  close();
  if (handler_ != nullptr) handler_->on_fault({Fault::Kind::closed, cause});
}

void Http1Server::on_timer() {
  if (lingering_ || !transport_->is_open()) return close();
  if (doubted_) return on_broken("the client left");
  if (streaming_ || (head_begun_ && !unread_.empty())) {
    return received_fault({Fault::Kind::timed_out, "the request did not arrive in time"});
  }
  if (unsent() > 0) return timer_.expire_after(timeouts_.idle);
  keep_alive_ = false;
  advance();
}

}  // namespace fairgate::http
