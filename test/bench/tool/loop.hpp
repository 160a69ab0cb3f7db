// The one-thread epoll loop under every subcommand. It listens and connects on loopback only.
// A failed system call that is not a peer's doing throws std::system_error and ends the program.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace fairgate::bench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

class Loop;

// A TCP connection. The loop owns it from adopt() until it closes.
class Socket : public std::enable_shared_from_this<Socket> {
 public:
  virtual ~Socket() = default;

  // Writes what the kernel takes now, and keeps a copy of the rest.
  void send(std::string_view bytes);
  // The same without the copy: the bytes outlive the write, and nothing earlier is unsent.
  void lend(std::string_view bytes);
  void set_reading(bool reading);
  void close();
  [[nodiscard]] bool is_open() const { return fd_ >= 0; }
  [[nodiscard]] bool has_unsent() const { return !unsent_.empty(); }

 private:
  friend class Loop;

  virtual void on_data(std::string_view bytes) = 0;
  virtual void on_drained() {}
  virtual void on_peer_closed() {}

  void flush();
  void update_interest();

  Loop* loop_ = nullptr;
  int fd_ = -1;
  bool reading_ = true;
  std::uint32_t interest_ = 0;
  std::string_view unsent_;
  std::string copy_;
};

class Loop {
 public:
  Loop();

  void listen(int port, std::function<void(int fd)> on_accept);
  void connect(int port, std::shared_ptr<Socket> socket);
  void adopt(int fd, std::shared_ptr<Socket> socket);
  void at(Clock::time_point when, std::function<void()> action);
  void after(Seconds delay, std::function<void()> action);

  // Runs until done() holds or SIGINT arrives.
  void run(const std::function<bool()>& done = [] { return false; });

 private:
  friend class Socket;

  void watch(int operation, int fd, std::uint32_t events) const;
  void poll();
  void dispatch(int fd, std::uint32_t events);
  void receive(Socket& socket);
  void fire_timers();

  int epoll_;
  int signals_ = -1;
  int listener_ = -1;
  bool interrupted_ = false;
  std::function<void(int)> on_accept_;
  std::vector<std::shared_ptr<Socket>> sockets_;  // By descriptor.
  std::multimap<Clock::time_point, std::function<void()>> timers_;
  std::vector<char> buffer_;
};

}  // namespace fairgate::bench
