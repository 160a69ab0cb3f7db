// A listening socket. Make it before its loop runs, or on that loop's thread.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "config/config.hpp"
#include "gateway/http/http1_server.hpp"

namespace fairgate::gateway {

class Listener final : net::Loop::Watcher {
 public:
  using Receiver = std::function<void(http::Accepted)>;

  // Throws std::runtime_error if the address or the certificate cannot be used.
  Listener(const config::Listener& settings, net::Loop& loop, Receiver receiver);
  ~Listener() = default;

  [[nodiscard]] std::string url() const;
  // A URL by which this machine reaches the listener, even if it is bound to every address.
  [[nodiscard]] std::string local_url() const;
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] const std::string& certificate_pem() const { return certificate_pem_; }

 private:
  void on_ready(std::uint32_t /*epoll_events*/) override { accept(); }
  void accept();

  net::SocketAddress address_;
  std::optional<net::TlsContext> tls_;
  std::string certificate_pem_;
  net::Descriptor socket_;
  Receiver receiver_;
  net::Deferred more_;
  net::Timer retry_;
};

}  // namespace fairgate::gateway
