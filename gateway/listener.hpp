// A listening socket. Make it before its loop runs. The control thread may replace its TLS.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "config/config.hpp"
#include "gateway/http/http1_server.hpp"

namespace fairgate::gateway {

class Listener final : net::Loop::Watcher {
 public:
  using Receiver = std::function<void(http::Accepted)>;

  // Throws std::runtime_error if the address or the certificate cannot be used.
  Listener(
      const config::Listener& settings, net::Loop& loop, Receiver receiver,
      std::function<void()> on_out_of_descriptors = [] {});
  ~Listener() = default;

  struct Tls {
    config::ServerTls settings;
    net::TlsContext context;
    std::string certificate_pem;
  };
  // What these settings need; throws std::runtime_error if they cannot be used. A certificate that
  // the gateway signed stays for the life of the process, since a kubeconfig may trust just that.
  [[nodiscard]] std::shared_ptr<const Tls> prepare(const config::Listener& settings);
  void adopt(std::shared_ptr<const Tls> tls);  // For the connections that come from now on.

  // Takes the connections that wait, and frees the address. Call it on the loop's thread.
  void close();

  [[nodiscard]] std::string url() const;
  // A URL by which this machine reaches the listener, even if it is bound to every address.
  [[nodiscard]] std::string local_url() const;
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] std::string certificate_pem() const;

 private:
  void on_ready(std::uint32_t /*epoll_events*/) override { accept(); }
  void accept();
  bool accept_one();
  [[nodiscard]] std::shared_ptr<const Tls> tls() const;

  net::SocketAddress address_;
  std::optional<net::KeyPair> self_signed_;
  mutable std::mutex tls_lock_;
  std::shared_ptr<const Tls> tls_;  // Null for plain HTTP.
  net::Descriptor socket_;
  Receiver receiver_;
  std::function<void()> on_out_of_descriptors_;
  net::Deferred more_;
  net::Timer retry_;
};

}  // namespace fairgate::gateway
