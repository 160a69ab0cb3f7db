// What the two sides of an HTTP/2 connection share: nghttp2 between a Transport and many Streams.
//
// It never stops reading, and gives the connection's credit back on arrival, so no stream can hold
// up another or a PING. All that its streams send in one turn is framed at the turn's end and
// leaves in one write. It owns itself, and stays until its last stream is let go of.
#pragma once

#include <memory>

#include "gateway/http/http2_stream.hpp"
#include "gateway/net/transport.hpp"

namespace fairgate::http {

class Http2Connection : public net::Resident, public net::Transport::Handler {
 public:
  ~Http2Connection() override;

  void on_bytes(std::string_view bytes) override;

  [[nodiscard]] nghttp2_session* session() const { return session_; }
  void wake() { pump_.this_turn(); }  // nghttp2 has something to send.

 protected:
  // A stream whose output gets no credit for `stall` is reset. `setting` joins the common ones.
  Http2Connection(net::Loop& loop, std::unique_ptr<net::Transport> transport, Reads reads,
                  std::optional<Duration> stall, nghttp2_settings_entry setting);

  // The error with which a frame ends the connection, beyond those that nghttp2 finds.
  [[nodiscard]] virtual std::uint32_t judge(const nghttp2_frame_hd& /*arriving*/) {
    return NGHTTP2_NO_ERROR;
  }
  virtual void received_new_stream(std::int32_t /*id*/) {}
  virtual void received(const nghttp2_frame& frame) = 0;  // One for the whole connection.
  virtual void wrote(const nghttp2_frame& /*frame*/) {}
  virtual void on_idle() = 0;  // The last open stream has closed.
  virtual void on_timer() = 0;
  virtual void on_over(std::string_view /*cause*/) {}  // Comes once, before the streams hear of it.

  [[nodiscard]] std::size_t open_streams() const { return open_streams_; }
  [[nodiscard]] bool has_stream_past_its_upload() const;  // It has all its input, or is sending.
  [[nodiscard]] bool has_unsent() const { return transport_->unsent() > 0; }
  [[nodiscard]] bool is_encrypted() const { return transport_->tls() != nullptr; }
  [[nodiscard]] bool is_deaf() const { return deaf_; }  // It is ending, and reads no more.
  void say_goodbye(std::uint32_t code);  // Sends GOAWAY and closes, whatever is still open.
  void on_broken(std::string_view cause) final;

  net::Timer timer_;

 private:
  friend Http2Stream;
  struct Callbacks;

  [[nodiscard]] static Http2Stream* stream_of(nghttp2_session* session, std::int32_t id);
  void adopt(Http2Stream& stream);
  void count_closed();
  void unsettle(Http2Stream& stream);
  void check_at(Instant deadline);
  Instant check_after(std::optional<Duration> delay);  // Returns the deadline.
  void check_deadlines();

  void pump();
  void write_frames();
  [[nodiscard]] bool transport_is_full() const;
  void end_streams(std::string_view cause);

  void on_eof() final { on_broken("the connection was closed"); }
  void on_drained() final;

  std::unique_ptr<net::Transport> transport_;
  nghttp2_session* session_ = nullptr;
  Http2Reader reader_;
  std::optional<Duration> stall_;
  net::List<Http2Stream, Http2Stream> streams_;
  net::List<Http2Stream, Unsettled> unsettled_;
  std::size_t open_streams_ = 0;
  net::Deferred pump_;
  net::Timer checker_;  // At the streams' earliest deadline, so that they need no timer each.
  std::uint32_t verdict_ = NGHTTP2_NO_ERROR;  // On the latest frame.
  bool deaf_ = false;
  bool over_ = false;
  bool closed_ = false;
};

}  // namespace fairgate::http
