#include "cmd/serve.hpp"

#include <fstream>
#include <system_error>

#include "config/pem.hpp"
#include "gateway/process.hpp"
#include "gateway/server.hpp"

namespace fairgate::cmd {
namespace {

// For a log's reader, a name server or a credential plugin, any of which may never answer.
constexpr std::chrono::seconds longest_exit{4};

// Its user has no credentials: each caller adds their own.
void write_kubeconfig(const std::string& path, const gateway::Listener& listener) {
  std::ofstream file{path};
  file << fmt::format(R"(apiVersion: v1
kind: Config
clusters:
- name: fairgate
  cluster:
    server: {}
    certificate-authority-data: "{}"
users:
- name: fairgate
  user: {{}}
contexts:
- name: fairgate
  context: {{cluster: fairgate, user: fairgate}}
current-context: fairgate
)",
                      listener.local_url(), config::base64(listener.certificate_pem()));
  file.close();
  if (!file) throw std::system_error{errno, std::generic_category(), "cannot write " + path};
}

}  // namespace

int run_gateway(const config::Options& options, const ServeOptions& serving,
                const std::function<void(const std::string&, const std::string&)>& ready,
                std::function<void()> start_flood) {
  config::Loaded loaded = load_and_report(options);
  if (!loaded.config) return 1;
  refuse_to_overwrite("--write-kubeconfig", serving.write_kubeconfig, loaded.files);
  refuse_to_overwrite("--access-log", serving.access_log, loaded.files);

  const log::Session log{serving.log_format, serving.log_level};
  gateway::Server server{options,
                         std::move(loaded),
                         {.threads = serving.threads.value_or(gateway::usable_cpus()),
                          .debug_headers = serving.debug_headers,
                          .access_log = serving.access_log,
                          .start_flood = std::move(start_flood)}};
  if (!serving.write_kubeconfig.empty()) {
    write_kubeconfig(serving.write_kubeconfig, server.first_listener());
  }
  ready(server.first_listener().local_url(), server.admin_listener().local_url());
  server.run();
  gateway::exit_within(longest_exit);
  return 0;
}

int serve(const config::Options& options, const ServeOptions& serving) {
  gateway::Signals::block();
  return run_gateway(options, serving, [](const std::string&, const std::string&) {});
}

}  // namespace fairgate::cmd
