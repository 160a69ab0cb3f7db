#include "config/kubeconfig.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "config/pem.hpp"
#include "config/values.hpp"

namespace fairgate::config {
namespace {

// The body of the entry that `name` names, in the list of the kind's plural.
std::optional<Field> find_entry(const Field& root, const std::string& kind, const Field& name) {
  const std::string wanted = name.text();
  std::vector<std::string> names;
  for (const Field& entry : root[kind + "s"].items()) {
    names.push_back(entry["name"].text());
    if (names.back() == wanted) return entry[kind];
  }
  name.error(wanted.empty() ? fmt::format("no {} is chosen", kind)
                            : fmt::format("{} has no {} {}", root.file(), kind, quote(wanted)),
             names.empty() ? fmt::format("add one with kubectl config set-{}", kind)
                           : suggest(wanted, {names.begin(), names.end()}));
  return std::nullopt;
}

// kubectl writes unset fields as empty strings, and NAME-data wins over the file NAME.
Pem pem_of(const Field& parent, const std::string& name, Files& files) {
  const Field data = parent[name + "-data"];
  if (!data.text().empty()) return pem_data(data);
  if (parent[name].text().empty()) parent[name].erase();
  return pem_file(parent[name], files);
}

void read_cluster(const Field& field, Files& files, Cluster& cluster) {
  cluster.server = read_server_url(field["server"]);
  cluster.tls = {
      .ca_pem = read_certificates(pem_of(field, "certificate-authority", files)),
      .server_name = field["tls-server-name"].text(),
      .insecure_skip_verify = field["insecure-skip-tls-verify"].boolean().value_or(false)};
  if (cluster.tls.insecure_skip_verify) {
    field["insecure-skip-tls-verify"].warn(
        "callers' tokens will go to a server that is not verified",
        "give certificate-authority instead");
  }
  if (!field["proxy-url"].text().empty()) {
    field["proxy-url"].warn("is ignored: the gateway connects directly", "remove it");
  }
}

ExecPlugin read_exec(const Field& field) {
  const Field command = field["command"];
  ExecPlugin exec{.api_version = field["apiVersion"].text(),
                  .command = command.required_text("name the plugin's program"),
                  .args = field["args"].texts(),
                  .provide_cluster_info = field["provideClusterInfo"].boolean().value_or(false)};
  // A bare name is looked up in PATH.
  if (contains(exec.command, '/')) exec.command = path_named_by(command);
  for (const Field& entry : field["env"].items()) {
    exec.env.emplace_back(entry["name"].text(), entry["value"].text());
  }
  return exec;
}

void read_user(const Field& field, Files& files, ClusterUser& user) {
  user.token = trim(field["token"].text());
  if (has_control(user.token)) field["token"].error("is more than one line", "copy it again");
  if (const Field file = field["tokenFile"]; !file.text().empty()) {
    user.token_file = path_named_by(file);
    user.token = files.read_secret(file);
  }
  user.key_pair =
      read_key_pair(pem_of(field, "client-certificate", files), pem_of(field, "client-key", files));
  if (field["exec"].present()) user.exec = read_exec(field["exec"]);
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any.
  return value != nullptr ? value : "";
}

}  // namespace

Cluster read_kubeconfig(const Field& file, const Field& name, Context& context) {
  Cluster cluster;
  const auto text = context.files.read(file);
  if (!text) return cluster;
  const std::string path = path_named_by(file);
  auto documents = parse_documents(path, *text, context.diagnostics);
  if (documents.empty()) {
    file.error("is not a kubeconfig", "name a file that kubectl --kubeconfig accepts");
    return cluster;
  }
  const Field root{std::move(documents.front()), path, context.diagnostics};
  const Field chosen = name.present() ? name : root["current-context"];
  cluster.user.context = chosen.text();
  const auto entry = find_entry(root, "context", chosen);
  if (!entry) return cluster;
  if (const auto field = find_entry(root, "cluster", (*entry)["cluster"])) {
    read_cluster(*field, context.files, cluster);
  }
  if ((*entry)["user"].text().empty()) return cluster;
  if (const auto field = find_entry(root, "user", (*entry)["user"])) {
    read_user(*field, context.files, cluster.user);
  }
  return cluster;
}

Cluster read_pod_cluster(const Field& field, Context& context) {
  const std::string folder = "/var/run/secrets/kubernetes.io/serviceaccount/";
  const std::string host = environment("KUBERNETES_SERVICE_HOST");
  const auto port = to_number<std::uint16_t>(environment("KUBERNETES_SERVICE_PORT"));
  if (host.empty() || !port) {
    field.error("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set",
                "run in a pod, or use a kubeconfig");
    return {};
  }
  Cluster cluster{.server = ServerUrl{.tls = true, .peer = {host, *port}}};
  cluster.tls.ca_pem = read_certificates({field, context.files.read(field, folder + "ca.crt")});
  cluster.user.token_file = folder + "token";
  cluster.user.token = trim(context.files.read(field, cluster.user.token_file).value_or(""));
  return cluster;
}

}  // namespace fairgate::config
