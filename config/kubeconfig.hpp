// Where a cluster is and who the gateway is there: from a kubeconfig, or from the pod it runs in.
#pragma once

#include <optional>

#include "config/config.hpp"
#include "config/context.hpp"

namespace fairgate::config {

struct Cluster {
  std::optional<ServerUrl> server;
  ClientTls tls;
  ClusterUser user;
};

// `file` names the kubeconfig, and `name` a context in it unless the current one is meant.
// Keys that the gateway has no use for are ignored.
[[nodiscard]] Cluster read_kubeconfig(const Field& file, const Field& name, Context& context);

// `field` is the one that asked for it.
[[nodiscard]] Cluster read_pod_cluster(const Field& field, Context& context);

}  // namespace fairgate::config
