// A whole configuration as plain values. It is fully resolved: flags, defaults and built-in objects
// are applied and the files that it names are read, so its users decide nothing more.
// Members named *_pem, and tokens and passwords, are secrets or their neighbours: never print them.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "apf/objects.hpp"
#include "apf/sha256.hpp"
#include "apf/units.hpp"
#include "config/address.hpp"
#include "config/limits.hpp"

namespace fairgate::config {

enum class Protocol { kubernetes, inference };

constexpr std::string_view name_of(Protocol protocol) {
  return protocol == Protocol::kubernetes ? "kubernetes" : "inference";
}

inline constexpr std::size_t mebibyte = std::size_t{1} << 20U;

struct KeyPair {
  std::string cert_pem;  // The certificate, then its chain.
  std::string key_pem;
  bool operator==(const KeyPair&) const = default;
};

struct ServerTls {
  std::optional<KeyPair> key_pair;  // Absent: the gateway signs a certificate for itself.
  std::string client_ca_pem;        // Empty: clients are asked for no certificate.
  bool operator==(const ServerTls&) const = default;
};

struct Listener {
  HostPort address;  // Port 0 is any free port.
  std::optional<ServerTls> tls;
  bool operator==(const Listener&) const = default;
};

struct Admin {
  Listener listener{.address = {"127.0.0.1", 9180}};
  std::vector<std::string> groups{"system:masters"};
  Duration maintenance_interval = std::chrono::minutes{1};
  bool operator==(const Admin&) const = default;
};

using TokenHash = Sha256;

struct TokenEntry {
  TokenHash hash{};
  std::string user;
  std::string uid;
  std::vector<std::string> groups;  // As the file lists them, without system:authenticated.
  bool operator==(const TokenEntry&) const = default;
};

struct Authentication {
  std::optional<std::vector<TokenEntry>> tokens;  // Absent: no token file. No hash occurs twice.
  bool anonymous = false;
  // Who may state X-Remote-User and X-Remote-Group.
  std::vector<Cidr> request_header_cidrs;
  std::vector<std::string> request_header_names;
  bool operator==(const Authentication&) const = default;
};

struct Store {
  enum class OnFailure { local, refuse };
  ServerUrl server;
  std::string username;
  int database = 0;
  std::string password;
  std::string ca_pem;
  Duration timeout = std::chrono::milliseconds{100};
  OnFailure on_failure = OnFailure::local;
  bool operator==(const Store&) const = default;
};

struct Timeouts {
  Duration head = std::chrono::seconds{30};
  Duration handshake = std::chrono::seconds{10};
  Duration connect = std::chrono::seconds{5};
  Duration stall = std::chrono::seconds{60};
  Duration idle = std::chrono::seconds{90};
  Duration upstream_idle = std::chrono::seconds{60};
  bool operator==(const Timeouts&) const = default;
};

struct Bounds {
  std::size_t connections = 0;  // 0: what the descriptor limit allows.
  std::size_t long_running = 10000;
  std::size_t request_buffer_bytes = 3 * mebibyte;
  std::size_t reply_buffer_bytes = 4 * mebibyte;
  std::size_t buffer_bytes = 512 * mebibyte;
  bool operator==(const Bounds&) const = default;
};

struct Gateway {
  std::vector<Listener> listeners;  // Never empty.
  Admin admin;
  std::int32_t replicas = 1;
  Duration drain_timeout = std::chrono::seconds{30};
  Authentication authentication;
  std::vector<Cidr> trusted_proxies;
  std::optional<Store> store;
  std::string state_dir;  // Empty: none.
  Timeouts timeouts;
  Bounds bounds;
  bool operator==(const Gateway&) const = default;
};

// How a backend's https servers are verified.
struct ClientTls {
  std::string ca_pem;                 // Empty: the system's roots.
  std::string server_name;            // Empty: the server's host.
  bool insecure_skip_verify = false;  // Only a kubeconfig can ask for this.
  bool operator==(const ClientTls&) const = default;
};

struct ExecPlugin {
  std::string api_version;
  std::string command;
  std::vector<std::string> args;
  std::vector<std::pair<std::string, std::string>> env;
  bool provide_cluster_info = false;
  bool operator==(const ExecPlugin&) const = default;
};

// The user of a kubeconfig, or the pod's service account. It serves only the gateway's own calls.
struct ClusterUser {
  std::string context;     // Empty in a pod.
  std::string token;       // Given, or what `token_file` held at loading.
  std::string token_file;  // Such a token rotates, so its user reads it again.
  std::optional<KeyPair> key_pair;
  std::optional<ExecPlugin> exec;
  bool operator==(const ClusterUser&) const = default;
};

struct BackendMatch {
  std::vector<std::string> models;  // See `apf::matches_pattern`.
  std::vector<std::string> hosts;   // In lower case, with no port.
  std::vector<std::string> path_prefixes;
  bool operator==(const BackendMatch&) const = default;
};

struct Seats {
  enum class Kind { total, per_server, automatic };
  Kind kind = Kind::automatic;
  std::int32_t count = 0;  // Positive unless automatic. For all replicas together.
  bool operator==(const Seats&) const = default;
};

// What stands in for seats when priority and fairness is off. 0 is no limit.
struct MaxInFlight {
  std::int32_t read_only = 400;
  std::int32_t mutating = 200;
  bool operator==(const MaxInFlight&) const = default;
};

struct TokenCost {
  double input = 1;
  double cached_input = 1;
  double output = 1;
  bool operator==(const TokenCost&) const = default;
};

struct Backend {
  std::string name;
  Protocol protocol = Protocol::inference;
  std::vector<ServerUrl> servers;  // Empty only for an offline command.
  ClientTls tls;
  BackendMatch match;
  Seats seats;
  std::optional<MaxInFlight> max_in_flight;  // Present: priority and fairness is off.
  Duration max_queue_wait = std::chrono::seconds{15};
  Duration timeout = std::chrono::minutes{10};
  std::size_t max_body_bytes = 32 * mebibyte;
  TokenCost token_cost;
  std::int64_t tokens_per_seat = 0;
  std::vector<std::string> pass_paths;

  std::string bearer_token;                 // Inference only. Empty: none.
  std::optional<ClusterUser> cluster_user;  // Kubernetes only.
  std::optional<KeyPair> front_proxy;       // Kubernetes only.

  // The built-in objects and the given ones, less the schemas that name other backends and the
  // levels that only those use. Schemas are in matching order, and may name a level that is
  // missing; levels are sorted by name.
  std::vector<apf::FlowSchema> schemas;
  std::vector<apf::PriorityLevel> levels;
  bool operator==(const Backend&) const = default;
};

struct ApfObjects {
  std::vector<apf::FlowSchema> schemas;
  std::vector<apf::PriorityLevel> levels;
  bool operator==(const ApfObjects&) const = default;
};

// A FlowSchema or a level as its file has it.
struct Origin {
  std::string file;
  std::string json_text;
  bool operator==(const Origin&) const = default;
};

struct Config {
  Gateway gateway;
  std::vector<Backend> backends;  // Never empty; in the order in which they are tried.
  std::vector<RateLimit> rate_limits;
  std::vector<EventLimit> event_limits;
  ApfObjects given;             // Those of the files alone.
  std::vector<Origin> origins;  // Of the given objects.
  bool operator==(const Config&) const = default;
};

}  // namespace fairgate::config
