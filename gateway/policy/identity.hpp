// Who a caller is.
#pragma once

#include <string>
#include <vector>

namespace fairgate::policy {

struct Identity {
  std::string user;
  std::string uid;
  std::vector<std::string> groups;
};

// Adds `system:authenticated` or `system:unauthenticated`, as the apiserver does.
[[nodiscard]] Identity with_implied_group(Identity identity);

// Adds the two groups that a service account's token would prove, if the user is one.
[[nodiscard]] Identity with_service_account_groups(Identity identity);

}  // namespace fairgate::policy
