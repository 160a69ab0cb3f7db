#include <algorithm>

#include "config/kinds.hpp"
#include "config/pem.hpp"
#include "config/token_file.hpp"
#include "config/values.hpp"

namespace fairgate::config {
namespace {

const char* const default_host = "127.0.0.1";
constexpr std::uint16_t default_port = 8080;

// Reads one listener after another, so as to refuse an address that is given twice.
class Listeners {
 public:
  explicit Listeners(Context& context) : context_{context} {}

  HostPort address(const Field& field, const Field& flag, const HostPort& fallback) {
    if (!field.present()) field.set(fallback.text());
    const HostPort written = read_host_port(field).value_or(fallback);
    HostPort chosen = read_host_port(flag).value_or(written);
    if (chosen.port != 0 && contains(taken_, chosen)) {
      (flag.present() ? flag : field)
          .error("two listeners, or one and the admin listener, are on " + chosen.text(),
                 "give each a port of its own");
    }
    taken_.push_back(chosen);
    return chosen;
  }

  // `given` replaces the field's own certificate, which is then not read.
  std::optional<ServerTls> tls(const Field& field, const std::optional<KeyPair>& given = {}) {
    if (!field.present() && !given) return std::nullopt;
    field.allow({"certFile", "keyFile", "clientCAFile"});
    return ServerTls{given ? given : key_pair(field["certFile"], field["keyFile"]),
                     read_certificates(pem_file(field["clientCAFile"], context_.files))};
  }

  std::optional<KeyPair> key_pair(const Field& cert, const Field& key) {
    return read_key_pair(pem_file(cert, context_.files), pem_file(key, context_.files));
  }

 private:
  Context& context_;
  std::vector<HostPort> taken_;
};

// The flags concern the first listener.
std::vector<Listener> read_listeners(const Field& list, Listeners& reader, Context& context) {
  const Options& options = context.options;
  std::vector<Field> fields = list.items();
  const bool implied = fields.empty();
  if (implied) fields.push_back(context.flag("--listen"));
  auto given =
      reader.key_pair(context.flag("--tls-cert-file", options.tls_cert_file),
                      context.flag("--tls-private-key-file", options.tls_private_key_file));
  std::vector<Listener> listeners;
  for (const Field& field : fields) {
    field.allow({"address", "tls"});
    const Field flag = context.flag("--listen", listeners.empty() ? options.listen : "");
    listeners.push_back({reader.address(field["address"], flag, {default_host, default_port}),
                         reader.tls(field["tls"], std::exchange(given, std::nullopt))});
  }
  // kubectl sends no credentials over plain HTTP.
  if (implied && !options.kubeconfig.empty() && !listeners[0].tls) listeners[0].tls.emplace();
  return listeners;
}

Admin read_admin(const Field& field, Listeners& reader, Context& context) {
  Admin admin;
  admin.listener = {reader.address(field["address"], context.flag("--admin", context.options.admin),
                                   admin.listener.address),
                    reader.tls(field["tls"])};
  if (field["groups"].present()) admin.groups = field["groups"].each(read_name);
  admin.maintenance_interval = field["maintenanceInterval"].duration_or(admin.maintenance_interval);
  return admin;
}

bool verifies_clients(const Listener& listener) {
  return listener.tls && !listener.tls->client_ca_pem.empty();
}

Authentication read_authentication(const Field& field, const Gateway& gateway, Context& context) {
  const Field header = field["requestHeader"];
  header.allow({"trustedCIDRs", "allowedNames"});
  Authentication authentication{.anonymous = field["anonymous"].boolean_or(false),
                                .request_header_cidrs = header["trustedCIDRs"].each(read_cidr),
                                .request_header_names = header["allowedNames"].each(read_name)};
  if (const auto text = context.files.read(field["tokenFile"])) {
    authentication.tokens =
        parse_token_file(path_named_by(field["tokenFile"]), *text, context.diagnostics);
  }
  if (!authentication.request_header_names.empty() && !verifies_clients(gateway.admin.listener) &&
      std::none_of(gateway.listeners.begin(), gateway.listeners.end(), verifies_clients)) {
    header["allowedNames"].error("names client certificates, but no listener verifies any",
                                 "give a listener tls.clientCAFile");
  }
  return authentication;
}

std::optional<Store> read_store(const Field& field, Files& files) {
  if (!field.present()) return std::nullopt;
  field.allow({"url", "passwordFile", "caFile", "timeout", "onFailure"});
  Store store{.password = files.read_secret(field["passwordFile"]),
              .ca_pem = read_certificates(pem_file(field["caFile"], files))};
  read_store_url(field["url"], store);
  if (!store.server.tls) field["caFile"].forbid("needs a rediss:// url");
  store.timeout = field["timeout"].duration_or(store.timeout);
  store.on_failure =
      static_cast<Store::OnFailure>(field["onFailure"].choice_or(0, {"local", "refuse"}));
  return store;
}

Timeouts read_timeouts(const Field& field) {
  const Timeouts usual;
  field.mapping({"head", "handshake", "connect", "stall", "idle", "upstreamIdle"});
  return {.head = field["head"].duration_or(usual.head),
          .handshake = field["handshake"].duration_or(usual.handshake),
          .connect = field["connect"].duration_or(usual.connect),
          .stall = field["stall"].duration_or(usual.stall),
          .idle = field["idle"].duration_or(usual.idle),
          .upstream_idle = field["upstreamIdle"].duration_or(usual.upstream_idle)};
}

std::size_t count_or(const Field& field, std::size_t fallback, std::int64_t least) {
  return static_cast<std::size_t>(
      field.integer_or(static_cast<std::int32_t>(fallback), {.min = least}));
}

Bounds read_bounds(const Field& field) {
  const Bounds usual;
  field.mapping(
      {"connections", "longRunning", "requestBufferBytes", "replyBufferBytes", "bufferBytes"});
  const Bounds bounds{
      .connections = count_or(field["connections"], usual.connections, 0),
      .long_running = count_or(field["longRunning"], usual.long_running, 1),
      .request_buffer_bytes = field["requestBufferBytes"].bytes_or(usual.request_buffer_bytes),
      .reply_buffer_bytes = field["replyBufferBytes"].bytes_or(usual.reply_buffer_bytes),
      .buffer_bytes = field["bufferBytes"].bytes_or(usual.buffer_bytes)};
  if (bounds.buffer_bytes < std::max(bounds.request_buffer_bytes, bounds.reply_buffer_bytes)) {
    field["bufferBytes"].warn("is less than one request may buffer",
                              "raise it, or lower requestBufferBytes and replyBufferBytes");
  }
  return bounds;
}

}  // namespace

Gateway read_gateway(const Field& object, Context& context) {
  if (object.present()) read_own_envelope(object);
  const Field spec = object["spec"];
  spec.mapping({"listeners", "admin", "replicas", "drainTimeout", "authentication",
                "trustedProxies", "store", "stateDir", "timeouts", "bounds"});
  spec["admin"].mapping({"address", "tls", "groups", "maintenanceInterval"});
  spec["authentication"].mapping({"tokenFile", "anonymous", "requestHeader"});

  Listeners listeners{context};
  Gateway gateway{.listeners = read_listeners(spec["listeners"], listeners, context),
                  .admin = read_admin(spec["admin"], listeners, context)};
  gateway.replicas = spec["replicas"].integer_or(gateway.replicas, {1, 10'000});
  gateway.drain_timeout = spec["drainTimeout"].duration_or(gateway.drain_timeout, Duration{});
  gateway.authentication = read_authentication(spec["authentication"], gateway, context);
  gateway.trusted_proxies = spec["trustedProxies"].each(read_cidr);
  gateway.store = read_store(spec["store"], context.files);
  if (spec["stateDir"].present()) gateway.state_dir = path_named_by(spec["stateDir"]);
  gateway.timeouts = read_timeouts(spec["timeouts"]);
  gateway.bounds = read_bounds(spec["bounds"]);
  return gateway;
}

}  // namespace fairgate::config
