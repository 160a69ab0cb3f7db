#include "gateway/http/http2_stream.hpp"

#include "gateway/http/http2_connection.hpp"

namespace fairgate::http {
namespace {

constexpr std::uint8_t max_interim_replies = 16;

}  // namespace

Http2Stream::Http2Stream(Http2Connection& connection, std::int32_t id)
    : connection_{connection}, id_{id} {
  connection.adopt(*this);
}

// ---- Input ----

void Http2Stream::received_block(Http2Reader& reader, bool ends_stream) {
  const std::optional<Fault> fault = reader.finish(ends_stream);
  HeadPtr head = reader.take_head();
  if (input_over_) return;
  if (head_received_) return fault ? fail(*fault) : received_end(std::move(head));
  head_received_ = !head->is_interim();
  received_head(std::move(head), fault);
  ends_stream ? received_end(nullptr) : await_peer();
}

void Http2Stream::received_data(std::string_view data) {
  if (!head_received_ || input_over_) return;
  withheld_ += static_cast<std::uint32_t>(data.size());
  handler_->on_data(data);
  if (!paused_) pause(false);
}

void Http2Stream::received_end(HeadPtr trailers) {
  end_received_ = true;
  if (head_received_ && !std::exchange(input_over_, true)) handler_->on_end(std::move(trailers));
}

void Http2Stream::pause(bool paused) {
  const bool changed = std::exchange(paused_, paused) != paused;
  if (input_over_ || (!changed && (paused || withheld_ == 0))) return;
  if (!paused) {
    nghttp2_session_consume_stream(connection_.session(), id_, std::exchange(withheld_, 0));
    connection_.wake();
  }
  await_peer();
}

bool Http2Stream::allow_interim() {
  if (interims_ == max_interim_replies) return false;
  ++interims_;
  return true;
}

// ---- Output ----

const nghttp2_data_provider* Http2Stream::begin_head(bool has_body) {
  static constexpr nghttp2_data_provider provider{
      .read_callback = [](nghttp2_session* session, std::int32_t id, std::uint8_t*,
                          std::size_t room, std::uint32_t* flags, nghttp2_data_source*, void*) {
        return Http2Connection::stream_of(session, id)->measure_output(room, *flags);
      }};
  ++unwritten_heads_;
  sends_body_ = has_body;
  connection_.wake();
  return has_body ? &provider : nullptr;
}

void Http2Stream::send_data(std::string_view data) {
  if (!sends_body_ || data.empty()) return;
  output_.append(data);
  owes_drained_ = true;
  offer_output();
  await_peer();
}

void Http2Stream::send_end(const Head* trailers) {
  if (!sends_body_) return;
  output_ended_ = true;
  if (trailers != nullptr) trailers_ = trailers->copy();
  offer_output();
}

void Http2Stream::offer_output() {
  if (std::exchange(starved_, false)) nghttp2_session_resume_data(connection_.session(), id_);
  if (credit_due_ == Instant::max()) await_credit();
  connection_.wake();
}

// Says how long the next DATA frame is. Its bytes go from our queue straight to the transport.
ssize_t Http2Stream::measure_output(std::size_t room, std::uint32_t& flags) {
  starved_ = output_.empty() && !output_ended_;
  if (starved_) return NGHTTP2_ERR_DEFERRED;
  flags |= NGHTTP2_DATA_FLAG_NO_COPY;
  if (output_.size() > room) return static_cast<ssize_t>(room);
  if (output_ended_) flags |= NGHTTP2_DATA_FLAG_EOF;
  if (const HeadPtr trailers = std::move(trailers_)) {
    flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    const Http2Block block{{}, *trailers};
    nghttp2_submit_trailer(connection_.session(), id_, block.data(), block.size());
    ++unwritten_heads_;
  }
  return static_cast<ssize_t>(output_.size());
}

void Http2Stream::write_output(std::size_t size) {
  while (size > 0) {
    const std::string_view piece = output_.front().substr(0, size);
    connection_.transport_->queue(piece);
    size -= piece.size();
    output_.consume(piece.size());
  }
}

void Http2Stream::wrote(const nghttp2_frame_hd& frame) {
  if (frame.type == NGHTTP2_HEADERS) --unwritten_heads_;
  if ((frame.flags & NGHTTP2_FLAG_END_STREAM) != 0) end_written_ = true;
  await_credit();
  connection_.unsettle(*this);
}

bool Http2Stream::owes_output() const {
  return !output_.empty() || (output_ended_ && !end_written_);
}

// ---- Time ----

void Http2Stream::set_timeout(std::optional<Duration> silence) {
  timeout_ = silence;
  await_peer();
}

void Http2Stream::await_peer() {
  input_due_ = connection_.check_after(paused_ || input_over_ ? std::nullopt : timeout_);
}

void Http2Stream::await_credit() {
  credit_due_ = connection_.check_after(owes_output() ? connection_.stall_ : std::nullopt);
}

void Http2Stream::check_deadlines() {
  if (closed_ || was_reset_) return;
  const Instant now = connection_.loop().now();
  if (credit_due_ <= now) {
    nghttp2_session* session = connection_.session();
    if (nghttp2_session_get_stream_remote_window_size(session, id_) <= 0 ||
        nghttp2_session_get_remote_window_size(session) <= 0) {
      reset(NGHTTP2_CANCEL);
      return fail({Fault::Kind::closed, "the peer stopped reading"});
    }
    await_credit();  // It waits for its turn on a slow socket, which the transport watches.
  }
  if (!input_over_ && input_due_ <= now) {
    if (handler_ == nullptr) reset(NGHTTP2_CANCEL);
    fail({Fault::Kind::timed_out, "it was silent for too long"});
  }
  connection_.check_at(std::min(credit_due_, input_over_ ? Instant::max() : input_due_));
}

// ---- The end ----

void Http2Stream::fail(const Fault& fault) {
  input_over_ = true;
  if (handler_ != nullptr) handler_->on_fault(fault);
}

void Http2Stream::reset(std::uint32_t code) {
  sends_body_ = false;
  output_.clear();
  if (closed_ || std::exchange(was_reset_, true)) return;
  nghttp2_submit_rst_stream(connection_.session(), NGHTTP2_FLAG_NONE, id_, code);
  connection_.wake();
}

void Http2Stream::close(std::uint32_t code, std::string_view cause) {
  if (std::exchange(closed_, true)) return;
  sends_body_ = false;
  output_.clear();
  connection_.count_closed();
  connection_.unsettle(*this);
  if (std::optional<Fault> fault = fault_of_closing(code)) {
    if (!cause.empty()) fault->detail = cause;
    owes_drained_ = false;
    fail(*fault);
  }
}

void Http2Stream::release() {
  handler_ = nullptr;
  input_over_ = true;
  connection_.unsettle(*this);
}

// Runs outside nghttp2's callbacks, after frames were written.
void Http2Stream::settle() {
  if (handler_ != nullptr) {
    if (output_.empty() && std::exchange(owes_drained_, false)) handler_->on_drained();
  } else if (closed_) {
    delete this;
  } else if (unwritten_heads_ == 0 && !owes_output()) {
    // A whole reply tells the client to stop its upload; a cut one must not pass for whole.
    reset(end_written_ ? NGHTTP2_NO_ERROR : NGHTTP2_INTERNAL_ERROR);
  }
}

}  // namespace fairgate::http
