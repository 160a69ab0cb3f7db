#include <fmt/format.h>

#include <algorithm>

#include "config/kinds.hpp"
#include "config/kubeconfig.hpp"
#include "config/pem.hpp"
#include "config/values.hpp"

namespace fairgate::config {
namespace {

constexpr std::int32_t kubernetes_seats = 600;
constexpr Range seat_range{1, 1'000'000};
constexpr Range in_flight_range{0, seat_range.max};

// Where the way to a cluster is stated: by the flags, else by the Backend's credentials.
struct ClusterSource {
  Field kubeconfig;
  Field context_name;
  Field in_cluster;

  [[nodiscard]] bool in_pod() const { return in_cluster.boolean().value_or(false); }
  [[nodiscard]] bool stated() const { return kubeconfig.present() || in_pod(); }
};

ClusterSource cluster_source(const Field& credentials, const Context& context) {
  const Options& options = context.options;
  ClusterSource source{credentials["kubeconfig"], credentials["context"], credentials["inCluster"]};
  if (source.in_pod()) source.kubeconfig.forbid("cannot stand beside inCluster");
  if (!options.kubeconfig.empty())
    source.kubeconfig = context.flag("--kubeconfig", options.kubeconfig);
  if (!options.context.empty()) source.context_name = context.flag("--context", options.context);
  if (!source.kubeconfig.present()) source.context_name.forbid("needs a kubeconfig");
  return source;
}

Protocol read_protocol(const Field& field, const ClusterSource& cluster,
                       const std::optional<Field>& hint, const Context& context) {
  const auto stated = field.choice({name_of(Protocol::kubernetes), name_of(Protocol::inference)});
  if (context.options.protocol) return *context.options.protocol;
  if (stated) return static_cast<Protocol>(*stated);
  if (cluster.stated() || context.options.assume_kubernetes) return Protocol::kubernetes;
  if (!hint || field.present()) return Protocol::inference;
  if (context.detached()) {
    hint->note("because of this, the protocol is taken to be kubernetes; serve needs --protocol");
  } else {
    hint->error("this is for Kubernetes, but nothing states the upstream's protocol",
                "pass --protocol kubernetes or --protocol inference, or state it in the Backend");
  }
  return Protocol::kubernetes;
}

std::optional<std::string> read_host(const Field& field) {
  std::string host = lower(field.text());
  if (host.empty() || (!is_alphanumeric(host, "-._") && !Address::parse(host))) {
    field.error("is not a host's name or address", "leave out the scheme, the port and any *");
  }
  return host;
}

BackendMatch read_match(const Field& field, Protocol protocol) {
  field.allow({"models", "hosts", "pathPrefixes"});
  BackendMatch match{field["models"].each(read_model_pattern), field["hosts"].each(read_host),
                     field["pathPrefixes"].each(read_path_prefix)};
  if (protocol == Protocol::kubernetes && !match.models.empty()) {
    field["models"].forbid("can match nothing on a kubernetes backend");
  }
  return match;
}

Seats read_seats(const Field& spec, Protocol protocol) {
  const Field total = spec["seats"];
  if (const Field each = spec["seatsPerServer"]; each.present()) {
    total.forbid("cannot stand beside seatsPerServer");
    return {Seats::Kind::per_server, each.integer_or(1, seat_range)};
  }
  if (protocol == Protocol::inference && !total.present()) {
    total.set("auto");
    return {};
  }
  if (!total.is_text() || total.text() != "auto") {
    return {Seats::Kind::total, total.integer_or(kubernetes_seats, seat_range)};
  }
  if (protocol == Protocol::kubernetes) {
    total.error("auto is only for inference backends", "write a number, or remove it for 600");
  }
  return {};
}

std::optional<std::int32_t> number_flag(const char* name, std::optional<std::int32_t> value,
                                        Range range, const Context& context) {
  if (value && (*value < range.min || *value > range.max)) {
    context.flag(name).error(fmt::format("{} is out of range", *value),
                             fmt::format("use a number from {} to {}", range.min, range.max));
    return std::nullopt;
  }
  return value;
}

void apply_seat_flags(Backend& backend, const Context& context) {
  const Options& options = context.options;
  const auto seats = number_flag("--seats", options.seats, seat_range, context);
  const auto read_only = number_flag("--max-requests-inflight", options.max_requests_inflight,
                                     in_flight_range, context);
  const auto mutating =
      number_flag("--max-mutating-requests-inflight", options.max_mutating_requests_inflight,
                  in_flight_range, context);
  const MaxInFlight usual;
  const MaxInFlight limits{read_only.value_or(usual.read_only), mutating.value_or(usual.mutating)};
  const std::int32_t sum = limits.read_only + limits.mutating;
  if (!options.enable_priority_and_fairness) {
    backend.max_in_flight = limits;
  } else if (!seats && sum == 0) {
    context.flag("--max-requests-inflight")
        .error("with --max-mutating-requests-inflight, it adds up to no seats", "raise either");
  } else if (read_only || mutating) {
    backend.seats = {Seats::Kind::total, sum};
  }
  if (seats) backend.seats = {Seats::Kind::total, *seats};
}

void read_limits(const Field& spec, Backend& backend, const Context& context) {
  if (backend.protocol == Protocol::kubernetes) {
    backend.timeout = std::chrono::seconds{65};  // Just past the apiserver's own minute.
    backend.max_body_bytes = 3 * mebibyte;
  }
  backend.seats = read_seats(spec, backend.protocol);
  apply_seat_flags(backend, context);
  const Duration wait = spec["maxQueueWait"].duration_or(backend.max_queue_wait);
  backend.max_queue_wait =
      context.flag("--max-queue-wait", context.options.max_queue_wait).duration().value_or(wait);
  backend.timeout = spec["timeout"].duration_or(backend.timeout);
  backend.max_body_bytes = spec["maxBodyBytes"].bytes_or(backend.max_body_bytes);
}

std::vector<ServerUrl> read_url_flags(const std::vector<std::string>& urls,
                                      const Context& context) {
  std::vector<ServerUrl> servers;
  for (const std::string& url : urls) {
    if (auto server = read_server_url(context.flag("--upstream", url))) servers.push_back(*server);
  }
  return servers;
}

void read_inference(const Field& spec, const ClusterSource& cluster, Backend& backend,
                    Files& files) {
  constexpr Range cost_range{0, 1'000'000};
  const Field cost = spec["tokenCost"];
  cost.mapping({"input", "cachedInput", "output"});
  backend.token_cost = {cost["input"].number_or(1, cost_range),
                        cost["cachedInput"].number_or(1, cost_range),
                        cost["output"].number_or(1, cost_range)};
  backend.tokens_per_seat = spec["tokensPerSeat"].integer_or(0, {.min = 0});
  backend.pass_paths = spec["passPaths"].each(read_path_prefix);
  backend.bearer_token = files.read_secret(spec["credentials"]["bearerTokenFile"]);
  constexpr std::string_view misplaced = "is only for kubernetes, and the protocol is inference";
  cluster.kubeconfig.forbid(misplaced);
  if (cluster.in_pod()) cluster.in_cluster.forbid(misplaced);
  spec["credentials"]["frontProxy"].forbid(misplaced);
}

std::optional<Cluster> read_cluster(const ClusterSource& source, Context& context) {
  if (source.kubeconfig.present()) {
    return read_kubeconfig(source.kubeconfig, source.context_name, context);
  }
  // A manifest is checked outside the pod that it is for.
  if (!source.in_pod() || context.detached()) return std::nullopt;
  return read_pod_cluster(source.in_cluster, context);
}

void read_kubernetes(const Field& spec, const ClusterSource& source, Backend& backend,
                     Context& context) {
  for (const char* key : {"tokenCost", "tokensPerSeat", "passPaths"}) {
    if (spec[key].present()) spec[key].warn("has no effect on a kubernetes backend", "remove it");
  }
  spec["credentials"]["bearerTokenFile"].forbid(
      "is only for inference: on a kubernetes backend every request would run as the gateway");
  if (auto cluster = read_cluster(source, context)) {
    if (backend.servers.empty() && cluster->server) backend.servers = {*cluster->server};
    backend.tls = std::move(cluster->tls);
    backend.cluster_user = std::move(cluster->user);
  }
  if (const Field proxy = spec["credentials"]["frontProxy"]; proxy.present()) {
    proxy.allow({"certFile", "keyFile"});
    backend.front_proxy = read_key_pair(pem_file(proxy["certFile"], context.files),
                                        pem_file(proxy["keyFile"], context.files));
    if (!backend.front_proxy) proxy.error("is empty", "add certFile and keyFile");
  }
}

// What the field states wins over a kubeconfig's.
void read_tls(const Field& field, Backend& backend, Files& files) {
  field.allow({"caFile", "serverName"});
  if (field["caFile"].present()) {
    backend.tls.ca_pem = read_certificates(pem_file(field["caFile"], files));
    backend.tls.insecure_skip_verify = false;
  }
  if (field["serverName"].present()) backend.tls.server_name = *read_host(field["serverName"]);
}

void check_transport(const Field& spec, const Backend& backend) {
  const Field proxy = spec["credentials"]["frontProxy"];
  if (std::any_of(backend.servers.begin(), backend.servers.end(),
                  [](const ServerUrl& server) { return !server.tls; })) {
    if (backend.front_proxy) proxy.error("needs https servers", "change http:// to https://");
    if (spec["tls"].present()) spec["tls"].warn("has no effect on http servers", "use https://");
  }
}

void apply_stand_ins(Backend& backend, const Context& context) {
  const auto& urls = backend.protocol == Protocol::kubernetes ? context.options.kubernetes_stand_ins
                                                              : context.options.inference_stand_ins;
  if (urls.empty()) return;
  backend.servers = read_url_flags(urls, context);
  backend.tls = {};
  backend.bearer_token.clear();
  backend.cluster_user.reset();
  backend.front_proxy.reset();
}

}  // namespace

Backend read_backend(const Field& object, const std::optional<Field>& kubernetes_hint,
                     Context& context) {
  Backend backend{.name = object.present() ? read_own_envelope(object) : "default"};
  const Field spec = object["spec"];
  spec.mapping({"protocol", "servers", "tls", "match", "seats", "seatsPerServer", "maxQueueWait",
                "timeout", "maxBodyBytes", "tokenCost", "tokensPerSeat", "passPaths",
                "credentials"});
  spec["credentials"].allow(
      {"bearerTokenFile", "kubeconfig", "context", "inCluster", "frontProxy"});
  const ClusterSource cluster = cluster_source(spec["credentials"], context);
  backend.protocol = read_protocol(spec["protocol"], cluster, kubernetes_hint, context);
  spec["protocol"].set(name_of(backend.protocol));
  backend.match = read_match(spec["match"], backend.protocol);
  read_limits(spec, backend, context);

  const std::vector<std::string>& upstreams = context.options.upstreams;
  backend.servers = spec["servers"].each(read_server_url);
  if (!upstreams.empty()) backend.servers = read_url_flags(upstreams, context);
  if (spec["servers"].items().empty() && upstreams.empty() && !cluster.stated()) {
    if (object.present()) {
      spec["servers"].error("needs at least one server", R"(add servers: ["http://HOST:PORT"])");
    } else if (!context.detached()) {
      object.error("there is no upstream",
                   "pass --upstream URL or --kubeconfig FILE, or -f a file with a Backend");
    }
  }

  if (backend.protocol == Protocol::kubernetes) {
    read_kubernetes(spec, cluster, backend, context);
  } else {
    read_inference(spec, cluster, backend, context.files);
  }
  read_tls(spec["tls"], backend, context.files);
  check_transport(spec, backend);
  apply_stand_ins(backend, context);
  return backend;
}

}  // namespace fairgate::config
