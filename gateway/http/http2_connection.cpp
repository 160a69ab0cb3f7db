#include "gateway/http/http2_connection.hpp"

#include <algorithm>

#include "gateway/http/http2_memory.hpp"

namespace fairgate::http {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t stream_window_bytes = 256 * 1024;
// Its credit returns on arrival, so this window holds nothing back and costs no memory.
constexpr std::int32_t connection_window_bytes = 32 * 1024 * 1024;
// Past this much in the transport, output waits in its streams, where it counts as theirs.
constexpr std::size_t transport_bytes = std::size_t{128} * 1024;
// Only a peer that provokes frames and does not read them gets this far.
constexpr std::size_t max_unwritten_frames = 4096;
constexpr std::size_t frame_header_bytes = 9;
// Closing with input unread would reset the connection and could destroy the last frames.
constexpr Duration linger = 5s;
constexpr Duration linger_with_output = 60s;

std::string_view view(const std::uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

bool ends_stream(const nghttp2_frame& frame) {
  return (frame.hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
}

const nghttp2_option* options() {
  static const nghttp2_option* const shared = [] {
    nghttp2_option* made = nullptr;
    if (nghttp2_option_new(&made) != 0) throw std::bad_alloc{};
    nghttp2_option_set_no_auto_window_update(made, 1);
    nghttp2_option_set_max_send_header_block_length(made, 4 * max_reply_head_bytes);
    // The server counts resets itself, against the work that the client lets finish.
    nghttp2_option_set_stream_reset_rate_limit(made, UINT32_MAX, UINT32_MAX);
    return made;
  }();
  return shared;
}

}  // namespace

struct Http2Connection::Callbacks {
  static Http2Connection& of(void* self) { return *static_cast<Http2Connection*>(self); }

  static int begin_frame(nghttp2_session*, const nghttp2_frame_hd* frame, void* self) {
    of(self).verdict_ = of(self).judge(*frame);
    return of(self).verdict_ == NGHTTP2_NO_ERROR ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
  }

  static int begin_block(nghttp2_session* session, const nghttp2_frame* frame, void* self) {
    const Http2Stream* stream = stream_of(session, frame->hd.stream_id);
    if (stream == nullptr) of(self).received_new_stream(frame->hd.stream_id);
    of(self).reader_.begin(stream != nullptr && stream->head_received_);
    return 0;
  }

  static int field(nghttp2_session*, const nghttp2_frame*, const std::uint8_t* name,
                   std::size_t name_size, const std::uint8_t* value, std::size_t value_size,
                   std::uint8_t flags, void* self) {
    of(self).reader_.take(view(name, name_size), view(value, value_size),
                          (flags & NGHTTP2_NV_FLAG_NO_INDEX) != 0);
    return 0;
  }

  static int data(nghttp2_session* session, std::uint8_t, std::int32_t id,
                  const std::uint8_t* bytes, std::size_t size, void*) {
    nghttp2_session_consume_connection(session, size);
    if (Http2Stream* stream = stream_of(session, id)) stream->received_data(view(bytes, size));
    return 0;
  }

  static int received(nghttp2_session* session, const nghttp2_frame* frame, void* self) {
    if (frame->hd.stream_id == 0) {
      of(self).received(*frame);
    } else if (Http2Stream* stream = stream_of(session, frame->hd.stream_id)) {
      if (frame->hd.type == NGHTTP2_HEADERS) {
        stream->received_block(of(self).reader_, ends_stream(*frame));
      } else if (frame->hd.type == NGHTTP2_DATA && ends_stream(*frame)) {
        stream->received_end(nullptr);
      }
    }
    return 0;
  }

  static int write_data(nghttp2_session* session, nghttp2_frame* frame, const std::uint8_t* header,
                        std::size_t size, nghttp2_data_source*, void* self) {
    of(self).transport_->queue(view(header, frame_header_bytes));
    stream_of(session, frame->hd.stream_id)->write_output(size);
    return of(self).transport_is_full() ? NGHTTP2_ERR_PAUSE : 0;
  }

  static int wrote(nghttp2_session* session, const nghttp2_frame* frame, void* self) {
    if (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) {
      if (Http2Stream* stream = stream_of(session, frame->hd.stream_id)) stream->wrote(frame->hd);
    }
    of(self).wrote(*frame);
    return 0;
  }

  static int closed(nghttp2_session* session, std::int32_t id, std::uint32_t code, void*) {
    if (Http2Stream* stream = stream_of(session, id)) stream->close(code, {});
    return 0;
  }

  static const nghttp2_session_callbacks* table() {
    static const nghttp2_session_callbacks* const shared = [] {
      nghttp2_session_callbacks* made = nullptr;
      if (nghttp2_session_callbacks_new(&made) != 0) throw std::bad_alloc{};
      nghttp2_session_callbacks_set_on_begin_frame_callback(made, begin_frame);
      nghttp2_session_callbacks_set_on_begin_headers_callback(made, begin_block);
      nghttp2_session_callbacks_set_on_header_callback(made, field);
      nghttp2_session_callbacks_set_on_data_chunk_recv_callback(made, data);
      nghttp2_session_callbacks_set_on_frame_recv_callback(made, received);
      nghttp2_session_callbacks_set_send_data_callback(made, write_data);
      nghttp2_session_callbacks_set_on_frame_send_callback(made, wrote);
      nghttp2_session_callbacks_set_on_stream_close_callback(made, closed);
      return made;
    }();
    return shared;
  }
};

Http2Connection::Http2Connection(net::Loop& loop, std::unique_ptr<net::Transport> transport,
                                 Reads reads, std::optional<Duration> stall,
                                 nghttp2_settings_entry setting)
    : Resident{loop, Role::connection},
      timer_{loop, [this] { over_ ? on_broken({}) : on_timer(); }},
      transport_{std::move(transport)},
      reader_{reads},
      stall_{stall},
      pump_{loop, [this] { pump(); }},
      checker_{loop, [this] { check_deadlines(); }} {
  const auto make =
      reads == Reads::requests ? nghttp2_session_server_new3 : nghttp2_session_client_new3;
  nghttp2_mem memory = sized_memory();
  if (make(&session_, Callbacks::table(), this, options(), &memory) != 0) throw std::bad_alloc{};
  const std::array<nghttp2_settings_entry, 2> settings{
      {setting, {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, stream_window_bytes}}};
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, connection_window_bytes);
  transport_->hand_to(*this);
  wake();
}

Http2Connection::~Http2Connection() {
  nghttp2_session_del(session_);
  streams_.clear_and_dispose(std::default_delete<Http2Stream>{});
}

// ---- Streams ----

Http2Stream* Http2Connection::stream_of(nghttp2_session* session, std::int32_t id) {
  return static_cast<Http2Stream*>(nghttp2_session_get_stream_user_data(session, id));
}

void Http2Connection::adopt(Http2Stream& stream) {
  streams_.push_back(stream);
  ++open_streams_;
}

bool Http2Connection::has_stream_past_its_upload() const {
  return std::any_of(streams_.begin(), streams_.end(), [](const Http2Stream& stream) {
    return !stream.closed_ && (stream.end_received_ || stream.sends_body_);
  });
}

void Http2Connection::count_closed() {
  if (--open_streams_ == 0 && !over_) on_idle();
}

void Http2Connection::unsettle(Http2Stream& stream) {
  if (!stream.net::ListHook<Unsettled>::is_linked()) unsettled_.push_back(stream);
  wake();
}

void Http2Connection::check_at(Instant deadline) {
  if (deadline < checker_.deadline()) checker_.expire_at(deadline);
}

Instant Http2Connection::check_after(std::optional<Duration> delay) {
  const Instant deadline = delay ? loop().now() + *delay : Instant::max();
  check_at(deadline);
  return deadline;
}

void Http2Connection::check_deadlines() {
  for (Http2Stream& stream : streams_) stream.check_deadlines();
}

// ---- Bytes ----

void Http2Connection::on_bytes(std::string_view bytes) {
  if (deaf_) return;
  const ssize_t result = nghttp2_session_mem_recv(
      session_, reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  if (verdict_ != NGHTTP2_NO_ERROR) {
    say_goodbye(verdict_);
  } else if (result == NGHTTP2_ERR_BAD_CLIENT_MAGIC) {
    say_goodbye(NGHTTP2_PROTOCOL_ERROR);
  } else if (result < 0 ||
             nghttp2_session_get_outbound_queue_size(session_) > max_unwritten_frames) {
    say_goodbye(NGHTTP2_ENHANCE_YOUR_CALM);
  }
  wake();
}

void Http2Connection::pump() {
  if (!over_) write_frames();
  while (!unsettled_.empty()) {
    Http2Stream& stream = unsettled_.front();
    unsettled_.pop_front();
    stream.settle();
  }
  if (closed_ && streams_.empty()) dispose();
}

void Http2Connection::write_frames() {
  for (ssize_t size = 1; size > 0 && !transport_is_full();) {
    const std::uint8_t* bytes = nullptr;
    size = nghttp2_session_mem_send(session_, &bytes);
    if (size < 0) return on_broken("a frame could not be made");
    if (size > 0) transport_->queue(view(bytes, static_cast<std::size_t>(size)));
  }
  pump_.unlink();  // What was asked for meanwhile is done, or waits for on_drained.
  if (nghttp2_session_want_read(session_) == 0 && nghttp2_session_want_write(session_) == 0) {
    end_streams("the connection ended with an HTTP/2 error");
    transport_->finish_sending();
    timer_.expire_after(linger_with_output);
  }
}

bool Http2Connection::transport_is_full() const { return transport_->unsent() >= transport_bytes; }

void Http2Connection::on_drained() {
  if (over_) return timer_.expire_after(linger);
  if (nghttp2_session_want_write(session_) != 0) wake();
}

// ---- The end ----

void Http2Connection::say_goodbye(std::uint32_t code) {
  deaf_ = true;
  nghttp2_session_terminate_session(session_, code);
  wake();
}

void Http2Connection::end_streams(std::string_view cause) {
  if (std::exchange(over_, true)) return;
  deaf_ = true;
  on_over(cause);
  for (Http2Stream& stream : streams_) stream.close(NGHTTP2_INTERNAL_ERROR, cause);
}

void Http2Connection::on_broken(std::string_view cause) {
  closed_ = true;
  transport_->close();
  timer_.cancel();
  end_streams(cause);
  wake();
}

}  // namespace fairgate::http
