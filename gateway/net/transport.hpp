// Bytes over TCP or TLS: the only code that waits on a connected socket.
//
// It reads into the loop's buffer and keeps only what the kernel would not take, so an idle
// connection owns no buffer. What is sent in one turn leaves in one write at its end. No call on a
// Transport calls the handler back; that happens only from the loop. Destroy it only through a
// Resident's disposal.
#pragma once

#include <cstddef>
#include <string_view>

#include "gateway/net/byte_queue.hpp"
#include "gateway/net/loop.hpp"
#include "gateway/net/socket.hpp"
#include "gateway/net/tls.hpp"

namespace fairgate::net {

class Transport final : Loop::Watcher {
 public:
  class Handler {
   public:
    virtual void on_open() {}  // Connected, and past the TLS handshake.
    virtual void on_bytes(std::string_view bytes) = 0;
    // The peer has stopped sending. Comes at once, even if bytes are unread behind a pause.
    virtual void on_hangup() {}
    virtual void on_eof() = 0;    // All was read and the peer ended properly. Sending still works.
    virtual void on_drained() {}  // The kernel has taken all that was sent.
    virtual void on_broken(std::string_view cause) = 0;  // The transport is now closed.

   protected:
    ~Handler() = default;
  };

  // `session` is null for plain TCP. Bytes that wait for `stall` with none taken break it.
  Transport(Loop& loop, Handler& handler, Descriptor accepted, TlsSession session, Duration stall);
  Transport(Loop& loop, Handler& handler, const SocketAddress& server, TlsSession session,
            Duration stall);
  Transport(const Transport&) = delete;
  ~Transport() { close(); }

  void hand_to(Handler& handler) { handler_ = &handler; }

  void send(std::string_view bytes);   // May come before on_open.
  void queue(std::string_view bytes);  // Likewise, for a piece of something larger.
  void write_now();                    // What the kernel will take, for when this turn has no end.
  void pause(bool paused);  // Stops or resumes on_bytes, from the next turn at the latest.
  void finish_sending();    // Shuts the sending side once all has been sent.
  void close();             // At once. The handler hears nothing more.
  void abort();             // Likewise, with a reset that the peer cannot mistake.

  [[nodiscard]] std::size_t unsent() const { return wire_.size() + unsealed_.size(); }
  [[nodiscard]] bool is_open() const { return state_ == State::open; }
  // The bytes that left, less those that the peer turns out to have closed before receiving.
  [[nodiscard]] std::uint64_t written() const { return written_; }
  [[nodiscard]] bool may_read() const;  // Something may have arrived that was not delivered yet.
  [[nodiscard]] bool peer_hung_up() const { return hung_up_; }
  [[nodiscard]] bool can_send() const { return state_ != State::closed && error_ == 0; }
  [[nodiscard]] const SSL* tls() const { return session_.get(); }

 private:
  enum class State : std::uint8_t { connecting, handshaking, open, closed };

  std::size_t read_early(std::span<char> room) override;
  void on_ready(std::uint32_t epoll_events) override;
  void attach_session();
  void establish();
  void receive();
  std::ptrdiff_t read_socket(std::span<char> into);
  std::ptrdiff_t read_session(std::span<char> into);
  void discount_undelivered();
  void seal(std::string_view bytes);
  void seal_queued();
  void write_socket(std::string_view tail = {});
  void await_room();
  void flush();
  void fail(std::string_view cause);

  Loop& loop_;
  Handler* handler_;
  Descriptor socket_;
  int error_ = 0;  // The first errno of the socket.
  TlsSession session_;
  std::string_view early_;  // Read in this turn, and not yet delivered.
  ByteQueue unsealed_;      // Waits for TLS, so that small sends share a record.
  ByteQueue wire_;
  std::uint64_t written_ = 0;
  Duration stall_;
  std::unique_ptr<Timer> stall_timer_;  // Made when a write first has to wait.
  Deferred flusher_;
  Deferred reader_;
  State state_;
  bool readable_ = false;
  bool writable_ = true;
  bool paused_ = false;
  bool hung_up_ = false;
  bool read_all_ = false;
  bool finishing_ = false;
};

}  // namespace fairgate::net
