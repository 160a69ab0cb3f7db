#include "test/bench/tool/loop.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>
#include <utility>

namespace fairgate::bench {
namespace {

constexpr std::size_t read_bytes = std::size_t{256} * 1024;

int checked(int result, const char* call) {
  if (result < 0) throw std::system_error{errno, std::generic_category(), call};
  return result;
}

void enable(int fd, int level, int option) {
  const int on = 1;
  checked(setsockopt(fd, level, option, &on, sizeof on), "setsockopt");
}

sockaddr_in loopback(int port) {
  return {.sin_family = AF_INET,
          .sin_port = htons(static_cast<std::uint16_t>(port)),
          .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// Accepted sockets inherit the option from their listener.
int tcp_socket() {
  const int fd = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  enable(fd, IPPROTO_TCP, TCP_NODELAY);
  return fd;
}

timespec time_until(Clock::time_point when) {
  const auto nanoseconds = std::max(when - Clock::now(), Clock::duration{}).count();
  return {.tv_sec = nanoseconds / std::nano::den, .tv_nsec = nanoseconds % std::nano::den};
}

}  // namespace

void Socket::send(std::string_view bytes) {
  if (!has_unsent()) lend(std::exchange(bytes, {}));
  if (!has_unsent()) return;
  copy_ = std::string{unsent_}.append(bytes);
  unsent_ = copy_;
}

void Socket::lend(std::string_view bytes) {
  if (!is_open()) return;
  unsent_ = bytes;
  flush();
}

void Socket::set_reading(bool reading) {
  reading_ = reading;
  update_interest();
}

void Socket::close() {
  if (!is_open()) return;
  const int fd = std::exchange(fd_, -1);
  unsent_ = {};
  ::close(fd);
  loop_->sockets_[static_cast<std::size_t>(fd)].reset();
}

void Socket::flush() {
  const auto sent = ::send(fd_, unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent >= 0) {
    unsent_.remove_prefix(static_cast<std::size_t>(sent));
  } else if (errno != EAGAIN) {
    unsent_ = {};  // The next read reports the broken connection.
  }
  update_interest();
}

void Socket::update_interest() {
  const std::uint32_t wanted = (reading_ ? EPOLLIN : 0U) | (has_unsent() ? EPOLLOUT : 0U);
  if (is_open() && std::exchange(interest_, wanted) != wanted) {
    loop_->watch(EPOLL_CTL_MOD, fd_, wanted);
  }
}

Loop::Loop() : epoll_{checked(epoll_create1(0), "epoll_create1")}, buffer_(read_bytes) {
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  pthread_sigmask(SIG_BLOCK, &interrupt, nullptr);
  signals_ = checked(signalfd(-1, &interrupt, 0), "signalfd");
  watch(EPOLL_CTL_ADD, signals_, EPOLLIN);
}

void Loop::listen(int port, std::function<void(int)> on_accept) {
  listener_ = tcp_socket();
  on_accept_ = std::move(on_accept);
  const sockaddr_in address = loopback(port);
  checked(bind(listener_, reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
  checked(::listen(listener_, SOMAXCONN), "listen");
  watch(EPOLL_CTL_ADD, listener_, EPOLLIN);
}

// On loopback the kernel completes the handshake at once, so a blocking connect does not wait.
void Loop::connect(int port, std::shared_ptr<Socket> socket) {
  const int fd = tcp_socket();
  const sockaddr_in address = loopback(port);
  checked(::connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address), "connect");
  adopt(fd, std::move(socket));
}

void Loop::adopt(int fd, std::shared_ptr<Socket> socket) {
  socket->loop_ = this;
  socket->fd_ = fd;
  socket->interest_ = EPOLLIN;
  watch(EPOLL_CTL_ADD, fd, EPOLLIN);
  const auto index = static_cast<std::size_t>(fd);
  sockets_.resize(std::max(sockets_.size(), index + 1));
  sockets_[index] = std::move(socket);
}

void Loop::at(Clock::time_point when, std::function<void()> action) {
  timers_.emplace(when, std::move(action));
}

void Loop::after(Seconds delay, std::function<void()> action) {
  at(Clock::now() + std::chrono::duration_cast<Clock::duration>(delay), std::move(action));
}

void Loop::run(const std::function<bool()>& done) {
  while (!interrupted_ && !done()) {
    poll();
    fire_timers();
  }
}

void Loop::watch(int operation, int fd, std::uint32_t events) const {
  epoll_event event{.events = events, .data = {.fd = fd}};
  checked(epoll_ctl(epoll_, operation, fd, &event), "epoll_ctl");
}

void Loop::poll() {
  std::array<epoll_event, 256> events;
  const timespec timeout = timers_.empty() ? timespec{} : time_until(timers_.begin()->first);
  const int count = epoll_pwait2(epoll_, events.data(), events.size(),
                                 timers_.empty() ? nullptr : &timeout, nullptr);
  if (count < 0 && errno == EINTR) return;
  std::for_each_n(events.begin(), checked(count, "epoll_pwait2"),
                  [this](const epoll_event& event) { dispatch(event.data.fd, event.events); });
}

// An event may be left over from a closed socket whose descriptor was reused, so it is only a hint.
void Loop::dispatch(int fd, std::uint32_t events) {
  if (fd == signals_) {
    interrupted_ = true;
  } else if (fd == listener_) {
    on_accept_(checked(accept(listener_, nullptr, nullptr), "accept"));
  } else if (const auto socket = sockets_[static_cast<std::size_t>(fd)]) {
    if ((events & EPOLLOUT) != 0 && socket->has_unsent()) {
      socket->flush();
      if (!socket->has_unsent()) socket->on_drained();
    }
    if (events != EPOLLOUT) receive(*socket);
  }
}

void Loop::receive(Socket& socket) {
  const auto size = recv(socket.fd_, buffer_.data(), buffer_.size(), MSG_DONTWAIT);
  if (size > 0) {
    socket.on_data({buffer_.data(), static_cast<std::size_t>(size)});
  } else if (size == 0 || errno != EAGAIN) {
    socket.close();
    socket.on_peer_closed();
  }
}

void Loop::fire_timers() {
  if (timers_.empty()) return;
  const auto now = Clock::now();
  while (!timers_.empty() && timers_.begin()->first <= now) {
    timers_.extract(timers_.begin()).mapped()();
  }
}

}  // namespace fairgate::bench
