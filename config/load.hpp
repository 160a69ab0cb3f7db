// Turns files and flags into a Config, or into every reason why they make none.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "config/diagnostic.hpp"

namespace fairgate::config {

// A file held in memory. A configuration among the texts may name another text as a file.
struct Text {
  std::string name;
  std::string content;
};

// The flags, which win over files. An empty string is a flag that was not given.
struct Options {
  std::vector<std::string> paths;  // Files, or folders of .yaml, .yml and .json files.
  std::vector<Text> texts;         // Those named *.yaml, *.yml or *.json are loaded, after `paths`.
  bool texts_only = false;         // A file that is not among the texts counts as missing.
  std::vector<std::string> upstreams;
  std::string kubeconfig;
  std::string context;
  std::optional<Protocol> protocol;
  std::string listen;
  std::string admin;
  std::optional<std::int32_t> seats;
  std::string max_queue_wait;
  std::string tls_cert_file;
  std::string tls_private_key_file;
  std::optional<std::int32_t> max_requests_inflight;
  std::optional<std::int32_t> max_mutating_requests_inflight;
  bool enable_priority_and_fairness = true;
  // The command contacts no server: a backend needs none, and the protocol may be guessed.
  bool offline = false;
  bool assume_kubernetes = false;  // Where nothing states the protocol.
  // URLs that replace the servers, TLS settings and credentials of every backend of that protocol.
  std::vector<std::string> kubernetes_stand_ins;
  std::vector<std::string> inference_stand_ins;
  // What a live cluster has, to lie under the files' objects.
  std::optional<ApfObjects> cluster_objects;
  // Fill `Loaded::objects`.
  bool keep_objects = false;
};

struct Loaded {
  std::optional<Config> config;    // Present exactly when no diagnostic is an error.
  Diagnostics diagnostics;         // By file and line.
  std::vector<std::string> files;  // Every file and folder that was read or tried, for reloading.
  std::string objects;             // The given objects, defaulted, as one List in JSON.
};

[[nodiscard]] Loaded load(const Options& options);

}  // namespace fairgate::config
