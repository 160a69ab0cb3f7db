#include "gateway/http/http2_server.hpp"

namespace fairgate::http {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t max_streams = 100;
// A client may send 1000 frames that serve no request, then 100 a second, and two more for each
// frame of a reply: gRPC answers data with PINGs, and Go follows a reset with one.
constexpr Duration waste_memory = 10ms;
constexpr int waste_burst = 1000;
constexpr int waste_per_reply_frame = 2;
constexpr Duration longest_round_trip = 1s;

}  // namespace

class Http2Server::Request final : public Http2Stream {
 public:
  Request(Http2Server& server, std::int32_t id) : Http2Stream{server, id} {
    nghttp2_session_set_stream_user_data(server.session(), id, static_cast<Http2Stream*>(this));
  }

  void send_head(const Head& reply) override {
    if (closed_ || (reply.is_interim() && !allow_interim())) return;
    const std::string status = std::to_string(reply.status);
    const Http2Block block{{{":status", status}}, reply};
    const auto* body = begin_head(reply.has_body && !head_request_);
    if (reply.is_interim()) {
      nghttp2_submit_headers(connection_.session(), NGHTTP2_FLAG_NONE, id_, nullptr, block.data(),
                             block.size(), nullptr);
    } else {
      nghttp2_submit_response(connection_.session(), id_, block.data(), block.size(), body);
    }
  }

 private:
  void received_head(HeadPtr request, const std::optional<Fault>& fault) override {
    auto& server = static_cast<Http2Server&>(connection_);
    head_request_ = request->method == "HEAD";
    if (server.loop().now() >= server.certified_until_) {
      server.peer_.certificate.reset();
      server.begin_leaving();
    }
    set_timeout(server.timeouts_.stall);
    handler_ = &server.service_.serve(StreamPtr{this}, server.peer_);
    fault ? fail(*fault) : handler_->on_head(std::move(request));
  }

  [[nodiscard]] std::optional<Fault> fault_of_closing(std::uint32_t /*code*/) const override {
    if (end_written_ && input_over_) return std::nullopt;
    return Fault{Fault::Kind::closed, "the stream was reset"};
  }

  bool head_request_ = false;
};

Http2Server::Http2Server(net::Loop& loop, std::unique_ptr<net::Transport> transport,
                         Service& service, Peer peer, Instant certified_until,
                         std::shared_ptr<void> slot, const config::Timeouts& timeouts)
    : Http2Connection{loop,
                      std::move(transport),
                      Reads::requests,
                      timeouts.stall,
                      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, max_streams}},
      service_{service},
      peer_{std::move(peer)},
      certified_until_{certified_until},
      slot_{std::move(slot)},
      timeouts_{timeouts} {
  timer_.expire_after(timeouts.idle);
}

void Http2Server::received_new_stream(std::int32_t id) {
  (new Request{*this, id})->set_timeout(timeouts_.head);
}

std::uint32_t Http2Server::judge(const nghttp2_frame_hd& arriving) {
  if (arriving.type == NGHTTP2_HEADERS && was_skipped(arriving.stream_id)) {
    return NGHTTP2_PROTOCOL_ERROR;
  }
  const bool empty = arriving.length == 0 && (arriving.flags & NGHTTP2_FLAG_END_STREAM) == 0;
  const bool useful = arriving.type == NGHTTP2_HEADERS || arriving.type == NGHTTP2_DATA ||
                      arriving.type == NGHTTP2_CONTINUATION ||
                      arriving.type == NGHTTP2_WINDOW_UPDATE;
  if (empty || !useful) count_waste();
  const bool tolerable = waste_forgiven_ <= loop().now() + waste_burst * waste_memory;
  return tolerable ? NGHTTP2_NO_ERROR : NGHTTP2_ENHANCE_YOUR_CALM;
}

// nghttp2 takes a request on a skipped id for late trailers, and would leave it unanswered.
bool Http2Server::was_skipped(std::int32_t id) {
  if (id - 2 > highest_id_) gap_ = {highest_id_, id};
  highest_id_ = std::max(highest_id_, id);
  return gap_.first < id && id < gap_.second;
}

void Http2Server::count_waste() {
  waste_forgiven_ = std::max(waste_forgiven_, loop().now()) + waste_memory;
}

void Http2Server::received(const nghttp2_frame& frame) {
  if (frame.hd.type == NGHTTP2_PING && (frame.hd.flags & NGHTTP2_FLAG_ACK) != 0) finish_leaving();
}

void Http2Server::wrote(const nghttp2_frame& frame) {
  if (frame.hd.type == NGHTTP2_HEADERS || frame.hd.type == NGHTTP2_DATA) {
    if (waste_forgiven_ > loop().now()) waste_forgiven_ -= waste_per_reply_frame * waste_memory;
  } else if (frame.hd.type == NGHTTP2_RST_STREAM) {
    // A client can also have its streams reset by breaking the protocol on each.
    const std::uint32_t code = frame.rst_stream.error_code;
    if (code != NGHTTP2_NO_ERROR && code != NGHTTP2_INTERNAL_ERROR) count_waste();
  } else if (frame.hd.type == NGHTTP2_GOAWAY && leaving_ == Leaving::announced) {
    nghttp2_submit_ping(session(), NGHTTP2_FLAG_NONE, nullptr);  // Any sooner, it would overtake.
  }
}

std::optional<Instant> Http2Server::idle_since() const {
  return open_streams() > 0 || has_unsent() ? std::nullopt : std::optional{idle_since_};
}

void Http2Server::on_idle() {
  idle_since_ = loop().now();
  if (leaving_ == Leaving::no) timer_.expire_after(timeouts_.idle);
}

void Http2Server::on_timer() {
  if (leaving_ == Leaving::announced) return finish_leaving();
  if (open_streams() == 0) begin_leaving();
}

void Http2Server::begin_leaving() {
  if (leaving_ != Leaving::no) return;
  leaving_ = Leaving::announced;
  nghttp2_submit_shutdown_notice(session());
  timer_.expire_after(longest_round_trip);
  wake();
}

void Http2Server::finish_leaving() {
  if (leaving_ != Leaving::announced) return;
  leaving_ = Leaving::final;
  nghttp2_submit_goaway(session(), NGHTTP2_FLAG_NONE,
                        nghttp2_session_get_last_proc_stream_id(session()), NGHTTP2_NO_ERROR,
                        nullptr, 0);
  wake();
}

}  // namespace fairgate::http
