#include "gateway/http/http2_client.hpp"

namespace fairgate::http {
namespace {

using namespace std::chrono_literals;
using Kind = Fault::Kind;

// Whatever the server allows, one lost connection ends no more requests than this.
constexpr std::uint32_t max_streams = 1000;
// By default a gRPC server hangs up on a client that pings more often than every five minutes.
constexpr Duration grpc_ping_interval = 6min;

}  // namespace

class Http2Client::Call final : public Http2Stream {
 public:
  Call(Http2Client& client, Handler& handler) : Http2Stream{client, 0} { handler_ = &handler; }

  void send_head(const Head& request) override {
    auto& client = static_cast<Http2Client&>(connection_);
    client.carried_grpc_ |= request.accepts_trailers;
    head_request_ = request.method == "HEAD";
    const Http2Block block{{{":method", request.method},
                            {":scheme", client.is_encrypted() ? "https" : "http"},
                            {":authority", request.authority},
                            {":path", request.target}},
                           request};
    id_ = nghttp2_submit_request(client.session(), nullptr, block.data(), block.size(),
                                 begin_head(request.has_body), static_cast<Http2Stream*>(this));
    if (id_ < 0) throw std::bad_alloc{};
  }

 private:
  void release() override {
    if (!end_written_ || !end_received_) reset(NGHTTP2_CANCEL);
    Http2Stream::release();
  }

  void received_head(HeadPtr reply, const std::optional<Fault>& fault) override {
    if (fault) return fail(*fault);
    if (head_request_) reply->has_body = false;
    if (!reply->is_interim() || allow_interim()) handler_->on_head(std::move(reply));
  }

  // nghttp2 closes the streams above a GOAWAY's last one as refused.
  [[nodiscard]] std::optional<Fault> fault_of_closing(std::uint32_t code) const override {
    if (input_over_) return std::nullopt;
    if (code == NGHTTP2_REFUSED_STREAM || unwritten_heads_ > 0) {
      return Fault{Kind::unprocessed, "it refused the stream"};
    }
    if (code == NGHTTP2_PROTOCOL_ERROR) return malformed("the stream ended with PROTOCOL_ERROR");
    return Fault{Kind::closed, "it reset the stream"};
  }

  bool head_request_ = false;
};

Http2Client::Http2Client(net::Loop& loop, std::unique_ptr<net::Transport> transport,
                         std::shared_ptr<SharedConnections> shared,
                         const config::Timeouts& timeouts, Greeted greeted)
    : Http2Connection{loop,
                      std::move(transport),
                      Reads::replies,
                      std::nullopt,
                      {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}},
      shared_{std::move(shared)},
      timeouts_{timeouts},
      greeted_{std::move(greeted)} {
  timer_.expire_after(timeouts.connect);
}

bool Http2Client::has_room() const {
  const std::uint32_t limit =
      nghttp2_session_get_remote_settings(session(), NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
  return open_streams() < std::min(limit, max_streams) &&
         nghttp2_session_check_request_allowed(session()) != 0;
}

StreamPtr Http2Client::open(Stream::Handler& handler) {
  if (open_streams() == 0) await_sign_of_life();
  return StreamPtr{new Call{*this, handler}};
}

void Http2Client::on_bytes(std::string_view bytes) {
  if (open_streams() > 0 && !is_deaf()) await_sign_of_life();
  Http2Connection::on_bytes(bytes);
}

void Http2Client::received(const nghttp2_frame& frame) {
  if (frame.hd.type == NGHTTP2_GOAWAY) net::ListHook<Http2Client>::unlink();
  if (frame.hd.type != NGHTTP2_SETTINGS || !greeted_) return;
  on_idle();
  if (!has_room()) {
    say_goodbye(NGHTTP2_NO_ERROR);
    return std::exchange(greeted_, nullptr)("it allows no HTTP/2 streams");
  }
  shared_->push_back(*this);
  std::exchange(greeted_, nullptr)(std::nullopt);
}

// At the default stall timeout this is client-go's pace: a PING after 30 s, and 15 s to answer.
void Http2Client::await_sign_of_life() {
  pinged_ = false;
  timer_.expire_after(carried_grpc_ ? grpc_ping_interval : timeouts_.stall / 2);
}

void Http2Client::on_timer() {
  if (greeted_ || is_deaf()) return on_broken("connecting timed out");
  if (open_streams() == 0) {
    timer_.expire_after(timeouts_.stall);
    return say_goodbye(NGHTTP2_NO_ERROR);
  }
  if (std::exchange(pinged_, true)) return on_broken("it did not answer a PING");
  nghttp2_submit_ping(session(), NGHTTP2_FLAG_NONE, nullptr);
  timer_.expire_after(timeouts_.stall / 4);
  wake();
}

void Http2Client::on_over(std::string_view cause) {
  net::ListHook<Http2Client>::unlink();
  if (greeted_) std::exchange(greeted_, nullptr)(cause);
}

}  // namespace fairgate::http
