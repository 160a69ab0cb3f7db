// One backend's servers, with their load. It outlives reloads, and any thread may lease from it.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "gateway/policy/balance.hpp"
#include "gateway/upstream/pool.hpp"

namespace fairgate::upstream {

class Fleet {
  struct Server;

 public:
  // One request's use of a server. It must not outlive the Fleet.
  class Lease {
   public:
    Lease(const Lease&) = delete;
    // Empty if no server has an address. A `repeat` counts against the budget for those.
    Lease(Fleet& fleet, Instant now, bool repeat);
    ~Lease();

    explicit operator bool() const { return server_ != nullptr; }
    [[nodiscard]] const Endpoint& endpoint() const { return *endpoint_; }
    void report_answer() { answered_ = true; }
    void report_unreachable(std::string_view cause, Instant now);

   private:
    Fleet& fleet_;
    std::shared_ptr<Server> server_;
    const Endpoint* endpoint_ = nullptr;
    bool repeat_;
    bool answered_ = false;
  };

  // These two block on DNS, and belong to the control thread. `configure` throws
  // std::runtime_error if the TLS settings cannot be used.
  void configure(const config::Backend& backend);
  void resolve();

  [[nodiscard]] bool may_repeat() const;

 private:
  struct Server : policy::ServerLoad {
    config::ServerUrl url;
    std::vector<Endpoint> endpoints;  // Every address of its name. Immutable.
    std::size_t preferred = 0;
    bool failing = false;
  };

  [[nodiscard]] std::shared_ptr<Server> look_up(const config::ServerUrl& url) const;

  // The control thread's.
  std::vector<config::ServerUrl> urls_;
  config::ClientTls tls_settings_;
  std::optional<net::TlsContext> tls_;
  std::vector<std::shared_ptr<Server>> known_;  // By URL; null until its name first resolves.

  mutable std::mutex lock_;
  std::vector<std::shared_ptr<Server>> servers_;
  std::vector<const policy::ServerLoad*> loads_;  // Of `servers_`.
  std::size_t turn_ = 0;
  std::int32_t open_ = 0;
  std::int32_t repeats_ = 0;
};

}  // namespace fairgate::upstream
