// Where the store is and how it has been doing. It outlives reloads that leave its settings alone;
// any thread may use it.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "gateway/net/socket.hpp"
#include "gateway/net/tls.hpp"

namespace fairgate::store {

class Site {
 public:
  // Blocks on DNS. Throws std::runtime_error if the certificates cannot be used.
  explicit Site(config::Store given);

  // Blocks on DNS. If that fails, the addresses stay as they were.
  void resolve();
  [[nodiscard]] std::vector<net::SocketAddress> addresses() const;
  [[nodiscard]] net::TlsSession new_session() const;  // Null without TLS.

  // A change is logged.
  void note_success();
  void note_failure(std::string_view cause);
  [[nodiscard]] bool is_up() const { return state_ == State::up; }
  [[nodiscard]] std::uint64_t errors() const { return errors_; }

  const config::Store settings;
  std::atomic<std::uint64_t> decided_without = 0;

 private:
  enum class State : std::uint8_t { untried, up, down };

  std::optional<net::TlsContext> tls_;
  std::atomic<State> state_ = State::untried;
  std::atomic<std::uint64_t> errors_ = 0;
  mutable std::mutex lock_;
  std::vector<net::SocketAddress> addresses_;
};

}  // namespace fairgate::store
