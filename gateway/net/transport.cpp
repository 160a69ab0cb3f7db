#include "gateway/net/transport.hpp"

#include <linux/sockios.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <array>
#include <cstring>

namespace fairgate::net {
namespace {

// What a read gives besides a count of bytes.
constexpr std::ptrdiff_t at_eof = 0;
constexpr std::ptrdiff_t would_block = -1;
constexpr std::ptrdiff_t failed = -2;

constexpr std::size_t blocks_per_write = 32;

// glibc's recv and send are cancellation points, which costs each two locked instructions.
std::ptrdiff_t receive_bytes(const Descriptor& socket, std::span<char> into) {
  return syscall(SYS_recvfrom, socket.get(), into.data(), into.size(), 0, nullptr, nullptr);
}

std::ptrdiff_t send_bytes(const Descriptor& socket, const iovec& bytes) {
  return syscall(SYS_sendto, socket.get(), bytes.iov_base, bytes.iov_len, MSG_NOSIGNAL, nullptr, 0);
}

Transport& owner(BIO* bio) { return *static_cast<Transport*>(BIO_get_data(bio)); }

}  // namespace

Transport::Transport(Loop& loop, Handler& handler, Descriptor accepted, TlsSession session,
                     Duration stall)
    : loop_{loop},
      handler_{&handler},
      socket_{std::move(accepted)},
      error_{socket_ && loop.watch(socket_, *this) ? 0 : errno},
      session_{std::move(session)},
      stall_{stall},
      flusher_{loop, [this] { flush(); }},
      reader_{loop, [this] { receive(); }},
      state_{State::handshaking} {
  if (session_) attach_session();
  if (error_ != 0) reader_.this_turn();
}

Transport::Transport(Loop& loop, Handler& handler, const SocketAddress& server, TlsSession session,
                     Duration stall)
    : Transport{loop, handler, start_connecting(server), std::move(session), stall} {
  state_ = State::connecting;
}

// TLS reads through read_socket, which knows when a read would block without asking the kernel,
// and writes into the queue, which always has room.
void Transport::attach_session() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "fairgate");
    BIO_meth_set_read(made, [](BIO* bio, char* into, int size) {
      const std::ptrdiff_t got = owner(bio).read_socket({into, static_cast<std::size_t>(size)});
      BIO_clear_retry_flags(bio);
      if (got == would_block) BIO_set_retry_read(bio);
      return static_cast<int>(std::max(got, would_block));
    });
    BIO_meth_set_write(made, [](BIO* bio, const char* bytes, int size) {
      owner(bio).wire_.append({bytes, static_cast<std::size_t>(size)});
      owner(bio).flusher_.this_turn();
      return size;
    });
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) -> long {
      return command == BIO_CTRL_FLUSH ? 1 : 0;
    });
    return made;
  }();
  BIO* bio = BIO_new(method);
  if (bio == nullptr) throw std::bad_alloc{};
  BIO_set_data(bio, this);
  SSL_set_bio(session_.get(), bio, bio);
}

std::size_t Transport::read_early(std::span<char> room) {
  if (!is_open() || paused_ || readable_ || hung_up_) return 0;
  readable_ = true;
  early_ = {room.data(), static_cast<std::size_t>(std::max(read_socket(room), at_eof))};
  return early_.size();
}

void Transport::on_ready(std::uint32_t epoll_events) {
  if (state_ == State::closed) return;
  const bool hangup = (epoll_events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  if (hangup) hung_up_ = true;
  if ((epoll_events & EPOLLERR) != 0 && error_ == 0) {
    socklen_t size = sizeof error_;
    getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error_, &size);
  }
  if ((epoll_events & EPOLLOUT) != 0 && !std::exchange(writable_, true)) flusher_.this_turn();
  if (((epoll_events & EPOLLIN) != 0 && early_.empty()) || hangup) readable_ = true;
  if (state_ == State::connecting && error_ == 0) state_ = State::handshaking;
  receive();
  if (hangup && is_open() && !read_all_) handler_->on_hangup();
}

void Transport::establish() {
  if (error_ != 0) return fail(strerrordesc_np(error_));
  if (state_ == State::connecting) return;
  if (session_) {
    const int result = SSL_do_handshake(session_.get());
    if (result != 1) {
      if (SSL_get_error(session_.get(), result) == SSL_ERROR_WANT_READ) return;
      write_socket();  // The alert that tells the peer why.
      return fail(tls_failure(*session_));
    }
    ERR_clear_error();  // What a handshake got over must not be held against another session.
  }
  state_ = State::open;
  if (unsent() > 0) flusher_.this_turn();
  handler_->on_open();
}

// Reads one buffer's worth, so that a fast sender takes turns with the others.
void Transport::receive() {
  if (state_ == State::connecting || state_ == State::handshaking) establish();
  if (!is_open()) return;
  if (read_all_ && error_ != 0) return fail(strerrordesc_np(error_));
  if (read_all_ || (paused_ && early_.empty())) return;

  const std::span<char> buffer = loop_.read_buffer();
  std::size_t total = 0;
  std::ptrdiff_t got = would_block;
  while (total < buffer.size() && may_read()) {
    got = session_ ? read_session(buffer.subspan(total)) : read_socket(buffer.subspan(total));
    if (got <= 0) break;
    total += static_cast<std::size_t>(got);
  }
  if (got == at_eof) hung_up_ = true;
  const char* tls_cause = got == failed && session_ ? tls_failure(*session_) : nullptr;
  if (total == buffer.size()) reader_.next_turn();

  if (total > 0) handler_->on_bytes({buffer.data(), total});
  if (!is_open()) return;
  if (got == at_eof || (got == failed && error_ == EPIPE)) discount_undelivered();
  if (got == at_eof) {
    read_all_ = true;
    handler_->on_eof();
  } else if (got == failed) {
    fail(error_ != 0 ? strerrordesc_np(error_) : tls_cause);
  }
}

// The peer's FIN acknowledges all that it had received; EPIPE is a reset that followed a FIN.
void Transport::discount_undelivered() {
  int unacknowledged = 0;
  if (ioctl(socket_.get(), SIOCOUTQ, &unacknowledged) == 0) {
    written_ -= std::min(written_, static_cast<std::uint64_t>(unacknowledged));
  }
}

bool Transport::may_read() const {
  return readable_ || !early_.empty() || (session_ && SSL_has_pending(session_.get()) != 0);
}

std::ptrdiff_t Transport::read_socket(std::span<char> into) {
  if (!early_.empty()) {
    const std::size_t copied = early_.copy(into.data(), into.size());
    early_.remove_prefix(copied);
    return static_cast<std::ptrdiff_t>(copied);
  }
  if (!readable_) return would_block;
  const std::ptrdiff_t got = receive_bytes(socket_, into);
  if (got < 0 && errno != EAGAIN) error_ = errno;
  // What arrived before a reset is still delivered, but its end must not pass for a proper one.
  if (got <= 0 && error_ != 0) return failed;
  // A short read emptied the socket, and more bytes will be a new event. An end would not be.
  if (got < 0 || (got < std::ssize(into) && !hung_up_)) readable_ = false;
  return got < 0 ? would_block : got;
}

std::ptrdiff_t Transport::read_session(std::span<char> into) {
  std::size_t got = 0;
  if (SSL_read_ex(session_.get(), into.data(), into.size(), &got) == 1) {
    return static_cast<std::ptrdiff_t>(got);
  }
  const int outcome = SSL_get_error(session_.get(), 0);
  if (outcome == SSL_ERROR_WANT_READ) return would_block;
  return outcome == SSL_ERROR_ZERO_RETURN ? at_eof : failed;
}

void Transport::queue(std::string_view bytes) {
  if (!can_send()) return;
  flusher_.this_turn();
  (session_ ? unsealed_ : wire_).append(bytes);
}

void Transport::send(std::string_view bytes) {
  if (bytes.size() < ByteQueue::block_bytes || !is_open() || !can_send()) return queue(bytes);
  flusher_.this_turn();
  if (session_) {
    seal_queued();
    seal(bytes);
    write_socket();
  } else {
    write_socket(bytes);  // Large enough to be worth a write of its own, which saves the copy.
  }
}

void Transport::seal(std::string_view bytes) {
  std::size_t sealed = 0;
  if (SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &sealed) != 1) {
    ERR_clear_error();
    error_ = EPROTO;
  }
}

void Transport::seal_queued() {
  while (!unsealed_.empty()) {
    seal(unsealed_.front());
    unsealed_.consume(unsealed_.front().size());
  }
}

// Writes the queue and then `tail`, and queues what the kernel does not take.
void Transport::write_socket(std::string_view tail) {
  while (writable_ && error_ == 0 && wire_.size() + tail.size() > 0) {
    std::array<iovec, blocks_per_write + 1> pieces;
    std::size_t count = wire_.gather(std::span{pieces}.first(blocks_per_write));
    if (count < blocks_per_write && !tail.empty()) {
      pieces[count++] = {const_cast<char*>(tail.data()), tail.size()};
    }
    const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = count};
    const std::ptrdiff_t sent = count == 1 ? send_bytes(socket_, pieces[0])
                                           : sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (sent >= 0) {
      const std::size_t from_queue = std::min(static_cast<std::size_t>(sent), wire_.size());
      wire_.consume(from_queue);
      tail.remove_prefix(static_cast<std::size_t>(sent) - from_queue);
      written_ += static_cast<std::size_t>(sent);
      if (stall_timer_) stall_timer_->cancel();
    } else if (errno == EAGAIN) {
      await_room();
    } else {
      error_ = errno;
    }
  }
  wire_.append(tail);
}

void Transport::await_room() {
  writable_ = false;
  if (!stall_timer_) {
    stall_timer_ = std::make_unique<Timer>(loop_, [this] { fail("the peer stopped reading"); });
  }
  if (stall_timer_->deadline() == Instant::max()) stall_timer_->expire_after(stall_);
}

void Transport::flush() {
  if (state_ == State::connecting || state_ == State::closed) return;
  if (is_open()) seal_queued();
  write_socket();
  if (error_ != 0) {
    // A peer that answers early and closes breaks our write; its answer may still be readable.
    wire_.clear();
    readable_ = hung_up_ = true;
    receive();
    if (is_open()) handler_->on_hangup();
  } else if (is_open() && wire_.empty()) {
    if (std::exchange(finishing_, false)) shutdown(socket_.get(), SHUT_WR);
    handler_->on_drained();
  }
}

void Transport::write_now() {
  if (!is_open()) return;
  seal_queued();
  write_socket();
}

void Transport::pause(bool paused) {
  if (std::exchange(paused_, paused) && !paused) reader_.this_turn();
}

void Transport::finish_sending() {
  if (!is_open()) return;
  if (session_) {
    seal_queued();
    if (SSL_shutdown(session_.get()) < 0) ERR_clear_error();
  }
  finishing_ = true;
  flusher_.this_turn();
}

void Transport::close() {
  state_ = State::closed;
  loop_.unwatch(socket_);
  socket_.close();
  early_ = {};
  unsealed_.clear();
  wire_.clear();
  if (stall_timer_) stall_timer_->cancel();
}

void Transport::abort() {
  const linger reset{.l_onoff = 1, .l_linger = 0};
  if (socket_) setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  close();
}

void Transport::fail(std::string_view cause) {
  if (is_open()) {
    abort();
  } else {
    close();
  }
  handler_->on_broken(cause);
}

}  // namespace fairgate::net
