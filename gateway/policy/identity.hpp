// Who a caller is.
#pragma once

#include <cstddef>
#include <cstring>
#include <string>
#include <vector>

#include "apf/sha256.hpp"

namespace fairgate::policy {

struct Identity {
  std::string user;
  std::string uid;
  std::vector<std::string> groups;
};

// For tables whose key is a credential's hash.
struct CredentialHasher {
  using is_avalanching = void;
  std::size_t operator()(const Sha256& hash) const {
    std::size_t start = 0;
    std::memcpy(&start, hash.data(), sizeof start);
    return start;
  }
};

// Adds `system:authenticated` or `system:unauthenticated`, as the apiserver does.
[[nodiscard]] Identity with_implied_group(Identity identity);

// Adds the two groups that a service account's token would prove, if the user is one.
[[nodiscard]] Identity with_service_account_groups(Identity identity);

}  // namespace fairgate::policy
