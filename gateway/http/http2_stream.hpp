// What the two sides of an HTTP/2 stream share.
//
// It keeps no input: data goes to the handler as it arrives, and a pause withholds the stream's
// credit, so at most one window more can come. Output waits here until the peer's windows and the
// transport have room. Its connection deletes it, once it is both closed and let go of.
#pragma once

#include "gateway/http/http2_fields.hpp"
#include "gateway/net/byte_queue.hpp"
#include "gateway/net/loop.hpp"

namespace fairgate::http {

class Http2Connection;
struct Unsettled;

class Http2Stream : public Stream,
                    public net::ListHook<Http2Stream>,
                    public net::ListHook<Unsettled> {
 public:
  Http2Stream(const Http2Stream&) = delete;
  virtual ~Http2Stream() = default;

  void send_data(std::string_view data) final;
  void send_end(const Head* trailers) final;
  [[nodiscard]] std::size_t unsent() const final { return output_.size(); }
  void pause(bool paused) final;
  void set_timeout(std::optional<Duration> silence) final;
  void abort() final { reset(NGHTTP2_INTERNAL_ERROR); }
  void hand_to(Handler& handler) final { handler_ = &handler; }

 protected:
  friend Http2Connection;

  Http2Stream(Http2Connection& connection, std::int32_t id);
  void release() override;

  // A head, but not trailers. With a fault, it may be incomplete.
  virtual void received_head(HeadPtr head, const std::optional<Fault>& fault) = 0;
  // What the handler is told of a stream that is closed with this code, if anything.
  [[nodiscard]] virtual std::optional<Fault> fault_of_closing(std::uint32_t code) const = 0;

  // Call it for each head that is given to nghttp2, and give nghttp2 the result.
  [[nodiscard]] const nghttp2_data_provider* begin_head(bool has_body);
  // Whether to pass on one more interim reply, which flow control does not hold back.
  [[nodiscard]] bool allow_interim();
  void reset(std::uint32_t code);
  void fail(const Fault& fault);  // Nothing more is delivered.

  Http2Connection& connection_;
  Handler* handler_ = nullptr;
  std::int32_t id_;
  std::uint8_t unwritten_heads_ = 0;
  bool head_received_ = false;  // The final one.
  bool end_received_ = false;
  bool input_over_ = false;  // The handler gets no more of it.
  bool end_written_ = false;
  bool closed_ = false;

 private:
  void received_block(Http2Reader& reader, bool ends_stream);
  void received_data(std::string_view data);
  void received_end(HeadPtr trailers);
  void wrote(const nghttp2_frame_hd& frame);
  void close(std::uint32_t code, std::string_view cause);

  void offer_output();
  [[nodiscard]] ssize_t measure_output(std::size_t room, std::uint32_t& flags);
  void write_output(std::size_t size);
  [[nodiscard]] bool owes_output() const;

  void await_peer();
  void await_credit();
  void check_deadlines();
  void settle();

  net::ByteQueue output_;
  HeadPtr trailers_;
  std::optional<Duration> timeout_;
  Instant input_due_ = Instant::max();
  Instant credit_due_ = Instant::max();
  std::uint32_t withheld_ = 0;  // Credit that the peer gets when the pause ends.
  std::uint8_t interims_ = 0;
  bool sends_body_ = false;
  bool output_ended_ = false;
  bool starved_ = false;  // nghttp2 asked for output, and must be told when there is some.
  bool owes_drained_ = false;
  bool paused_ = false;
  bool was_reset_ = false;
};

}  // namespace fairgate::http
