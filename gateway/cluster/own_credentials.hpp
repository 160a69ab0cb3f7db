// The gateway's own credentials for a cluster. Only gateway/cluster may include this: nothing that
// serves a caller's request has any use for them.
#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include "config/config.hpp"

namespace fairgate::cluster {

struct OwnCredentials {
  std::string token;
  std::optional<config::KeyPair> key_pair;
};

// Reads the token file or runs the exec plugin of a backend that has a `cluster_user`, so it
// blocks. Throws std::runtime_error, which quotes neither.
[[nodiscard]] OwnCredentials obtain_credentials(const config::Backend& backend,
                                                const std::stop_token& stop);

}  // namespace fairgate::cluster
