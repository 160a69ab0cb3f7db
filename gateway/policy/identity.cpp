#include "gateway/policy/identity.hpp"

#include <algorithm>

#include "apf/request.hpp"

namespace fairgate::policy {

Identity with_implied_group(Identity identity) {
  constexpr std::string_view authenticated = "system:authenticated";
  constexpr std::string_view unauthenticated = "system:unauthenticated";
  const auto says_which = [&](const std::string& group) {
    return group == authenticated || group == unauthenticated;
  };
  if (std::ranges::none_of(identity.groups, says_which)) {
    identity.groups.emplace_back(identity.user == apf::anonymous_user ? unauthenticated
                                                                      : authenticated);
  }
  return identity;
}

}  // namespace fairgate::policy
