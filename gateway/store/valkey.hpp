// One pipelined connection to Valkey or Redis: hiredis' formatter and reader over a Transport.
//
// It owns itself. Any error reply, a late reply or a broken transport ends it, so that no reply is
// ever taken for another command's, and so that a server which was demoted is dialled anew.
#pragma once

#include <deque>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>

#include "gateway/net/transport.hpp"
#include "gateway/store/site.hpp"

struct redisReader;

namespace fairgate::store {

class Valkey final : public net::Resident, net::Transport::Handler {
 public:
  // The reply's text, which is empty unless it is a string.
  using OnReply = std::function<void(std::string_view)>;
  using OnFailure = std::function<void(std::string_view cause)>;

  // `handle` points to the connection for as long as that is usable, and must outlive it or close
  // it. No call on the connection calls back.
  static void open(Valkey*& handle, net::Loop& loop, const Site& site,
                   const net::SocketAddress& address, OnFailure on_failure);
  ~Valkey() override;

  void send(std::initializer_list<std::string_view> command, Duration patience, OnReply on_reply);
  // Runs if the loop stops while the connection is usable. What it sends is not answered.
  void before_stop(std::function<void()> last_words) { last_words_ = std::move(last_words); }
  void close();  // Nothing more is heard.

 private:
  struct Awaited {
    Instant deadline;
    OnReply on_reply;
    bool secret = false;  // An error might repeat the command.
  };

  Valkey(Valkey*& handle, net::Loop& loop, const Site& site, const net::SocketAddress& address,
         OnFailure on_failure);
  void on_bytes(std::string_view bytes) override;
  void on_eof() override { fail("it closed the connection"); }
  void on_broken(std::string_view cause) override { fail(cause); }
  void deliver(bool is_error, std::string_view text);
  void fail(std::string_view cause);

  Valkey** handle_;  // Null once closed.
  OnFailure on_failure_;
  std::function<void()> last_words_;
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
  net::Transport transport_;
  net::Timer timer_;
  std::deque<Awaited> awaited_;
  std::size_t unanswered_bytes_ = 0;
};

// For the first commands of a connection, which wait for its handshakes.
[[nodiscard]] inline Duration opening_patience(const Site& site) {
  return 4 * site.settings.timeout;
}

}  // namespace fairgate::store
