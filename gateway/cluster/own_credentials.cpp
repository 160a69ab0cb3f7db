#include "gateway/cluster/own_credentials.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <map>
#include <stdexcept>
#include <system_error>

#include "config/files.hpp"
#include "config/pem.hpp"
#include "gateway/net/descriptor.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::cluster {
namespace {

using Json = nlohmann::json;
using Clock = std::chrono::steady_clock;

constexpr auto plugin_timeout = std::chrono::seconds{30};
constexpr int poll_milliseconds = 20;

// The protocol is that of client-go, plugin/pkg/client/auth/exec.
std::string exec_info(const config::Backend& backend, const config::ExecPlugin& plugin) {
  Json spec{{"interactive", false}};
  if (plugin.provide_cluster_info) {
    spec["cluster"] = {{"server", backend.servers.front().text()},
                       {"tls-server-name", backend.tls.server_name},
                       {"insecure-skip-tls-verify", backend.tls.insecure_skip_verify},
                       {"certificate-authority-data", config::base64(backend.tls.ca_pem)}};
  }
  return Json{{"apiVersion", plugin.api_version}, {"kind", "ExecCredential"}, {"spec", spec}}
      .dump();
}

std::vector<std::string> environment_for(const config::ExecPlugin& plugin, std::string info) {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string_view value = *entry;
    const std::string name{take_until(value, '=')};
    variables[name] = value;
  }
  for (const auto& [name, value] : plugin.env) variables[name] = value;
  variables["KUBERNETES_EXEC_INFO"] = std::move(info);
  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

// What it says on standard error might hold a credential, and goes nowhere.
pid_t spawn(std::vector<std::string> words, std::vector<std::string> environment, int output) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words.front().c_str(), &files, &attributes,
                                 pointers_to(words).data(), pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return child;
  throw std::system_error{error, std::generic_category(), "cannot run " + words.front()};
}

// Nothing, if the child failed or had to be killed.
std::optional<std::string> output_of(pid_t child, int pipe, const std::stop_token& stop) {
  const auto deadline = Clock::now() + plugin_timeout;
  std::string output;
  std::array<char, 65536> buffer{};
  int status = 0;
  for (bool ended = false; !ended;) {
    if (stop.stop_requested() || Clock::now() > deadline || output.size() > config::mebibyte) {
      kill(-child, SIGKILL);
    }
    ended = waitpid(child, &status, WNOHANG) != 0;
    pollfd readable{pipe, POLLIN, 0};
    if (poll(&readable, 1, ended ? 0 : poll_milliseconds) <= 0) continue;
    const ssize_t count = read(pipe, buffer.data(), buffer.size());
    if (count > 0) output.append(buffer.data(), static_cast<std::size_t>(count));
  }
  return status == 0 ? std::optional{output} : std::nullopt;
}

OwnCredentials run_plugin(const config::Backend& backend, const config::ExecPlugin& plugin,
                          const std::stop_token& stop) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error{errno, std::generic_category()};
  const net::Descriptor reading{ends[0]};
  const net::Descriptor writing{ends[1]};
  std::vector<std::string> words = plugin.args;
  words.insert(words.begin(), plugin.command);
  const pid_t child = spawn(words, environment_for(plugin, exec_info(backend, plugin)), ends[1]);
  try {
    const Json status = Json::parse(output_of(child, ends[0], stop).value_or("")).at("status");
    OwnCredentials given{status.value("token", "")};
    if (status.contains("clientKeyData")) {
      given.key_pair = {status.at("clientCertificateData"), status.at("clientKeyData")};
    }
    if (given.token.empty() ? given.key_pair.has_value() : !config::has_control(given.token)) {
      return given;
    }
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): its text quotes the output.
  }
  throw std::runtime_error{fmt::format(
      "the exec plugin {} gave no credential; run it by hand to see why", plugin.command)};
}

std::string read_token(const std::string& path) {
  const std::vector<config::Text> no_texts;
  config::Diagnostics problems;
  std::string token =
      config::Files{no_texts}.read_secret(config::Field::flag("tokenFile", path, problems));
  if (!problems.empty()) throw std::runtime_error{"tokenFile: " + problems.front().problem};
  return token;
}

}  // namespace

OwnCredentials obtain_credentials(const config::Backend& backend, const std::stop_token& stop) {
  const config::ClusterUser user = backend.cluster_user.value_or(config::ClusterUser{});
  if (!user.token_file.empty()) return {read_token(user.token_file), user.key_pair};
  if (user.exec && user.token.empty() && !user.key_pair) {
    return run_plugin(backend, *user.exec, stop);
  }
  return {user.token, user.key_pair};
}

}  // namespace fairgate::cluster
