// One backend's servers, with their addresses, health and load. It outlives reloads, and any thread
// may use it, except where the control thread is named.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "gateway/policy/auto_seats.hpp"
#include "gateway/policy/balance.hpp"
#include "gateway/upstream/pool.hpp"

namespace fairgate::upstream {

// The ways to speak to a server. They share no connection, TLS context or TLS session.
enum class Channel : std::uint8_t {
  pass_through,  // Presents no certificate.
  front_proxy,   // Presents the backend's front-proxy certificate.
  probe,         // Presents none, and carries no caller's request.
};
inline constexpr std::size_t channels = 3;

// What a request asks of the server that it is given.
struct Wish {
  Channel channel = Channel::pass_through;
  bool lasting = false;        // It is a watch or a tunnel.
  std::uint64_t affinity = 0;  // As policy::Call's.
};

// A server as it was at one moment.
struct ServerReport : policy::ServerLoad {
  std::string name;  // Its URL, with the address in place of a `dns+` name. Unique in its Fleet.
  std::uint64_t requests = 0;
  std::optional<policy::EngineLoad> engine;  // As it last reported.
};

class Fleet {
  struct Server;
  struct Route;

 public:
  static constexpr std::size_t max_servers = 1024;  // Further addresses are left unused.

  // One request's use of a server. It must not outlive the Fleet.
  class Lease {
   public:
    Lease(const Lease&) = delete;
    // Empty if no server has an address. A `repeat` counts against the budget for those.
    Lease(Fleet& fleet, const Wish& wish, bool repeat);
    ~Lease();

    explicit operator bool() const { return route_ != nullptr; }
    [[nodiscard]] const Endpoint& endpoint() const { return *endpoint_; }
    void report_answer();
    // The server gets no more requests until it passes a check, or no other is left.
    void report_failure(policy::Health health, std::string_view cause, Instant now);

   private:
    Fleet& fleet_;
    std::shared_ptr<const Route> route_;
    const Endpoint* endpoint_ = nullptr;
    bool lasting_;
    bool repeat_;
    bool was_unreachable_ = false;
  };

  // Settings that are known to be usable, and the addresses of their servers.
  struct Plan {
    std::vector<config::ServerUrl> urls;
    config::ClientTls tls;
    std::optional<config::KeyPair> front_proxy;
    std::string key;
    config::Seats seats;
    std::int32_t replicas = 1;
    std::array<std::optional<net::TlsContext>, channels> contexts;
    std::map<std::string, std::vector<net::SocketAddress>> addresses;  // By URL.
    std::uint64_t tls_generation = 0;
  };

  // These three belong to the control thread. `plan` changes nothing, asks DNS only about new
  // names, and throws std::runtime_error if the TLS settings cannot be used.
  [[nodiscard]] Plan plan(const config::Backend& backend, std::int32_t replicas) const;
  void adopt(Plan plan);
  void resolve();  // Blocks on DNS.

  [[nodiscard]] std::int32_t seats() const;  // Of this replica.
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] std::int32_t open_on(std::uint32_t server) const;
  [[nodiscard]] bool may_repeat() const;
  [[nodiscard]] std::vector<ServerReport> report() const;

  // For the gateway's own calls: each server's probe channel, the healthiest first. A caller with
  // credentials makes an Endpoint of its own from the address and the names.
  struct Contact {
    ServerReport server;
    Endpoint endpoint;
    std::string key;  // An inference backend's own bearer token, if it has one.
  };
  [[nodiscard]] std::vector<Contact> contacts() const;

  // What was learned by asking a server. One that has left meanwhile is ignored.
  void report_check(const Contact& contact, policy::Health health, std::string_view cause);
  void report_engine(std::uint32_t server, std::optional<std::int32_t> seats,
                     std::optional<policy::EngineLoad> load);

 private:
  struct Server : ServerReport {
    std::size_t preferred = 0;  // Among its route's addresses.
  };

  // Immutable, so that a lease can use it while addresses and certificates change.
  struct Route {
    std::shared_ptr<Server> server;
    std::vector<std::array<Endpoint, channels>> addresses;
    std::uint64_t tls_generation = 0;
  };

  [[nodiscard]] std::shared_ptr<const Route> route_to(const config::ServerUrl& url,
                                                      const std::string& name,
                                                      const std::vector<net::SocketAddress>& to);
  [[nodiscard]] std::vector<std::shared_ptr<const Route>> planned_routes();
  void follow_plan();
  void forget_unreachable(std::vector<net::SocketAddress>& addresses) const;
  // These two need the lock.
  [[nodiscard]] std::shared_ptr<const Route> find(std::uint32_t server) const;
  void set_health(std::unique_lock<std::mutex> lock, const Route& route, const Endpoint& endpoint,
                  policy::Health health, std::string_view cause);

  // The control thread's.
  Plan plan_;
  std::map<std::string, std::shared_ptr<const Route>> by_name_;
  std::uint32_t servers_made_ = 0;

  mutable std::mutex lock_;
  std::vector<std::shared_ptr<const Route>> routes_;
  std::vector<policy::ServerLoad*> loads_;  // Of `routes_`.
  policy::Balancer balancer_;
  std::string key_;
  config::Seats stated_seats_;
  std::int32_t replicas_ = 1;
  std::int32_t seats_ = 1;
  std::int32_t open_ = 0;
  std::int32_t repeats_ = 0;
};

}  // namespace fairgate::upstream
