#include "gateway/policy/identity.hpp"

#include <algorithm>

#include "apf/request.hpp"
#include "gateway/policy/text.hpp"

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

Identity with_service_account_groups(Identity identity) {
  constexpr std::string_view prefix = "system:serviceaccount:";
  if (!identity.user.starts_with(prefix)) return identity;
  std::string_view name = std::string_view{identity.user}.substr(prefix.size());
  const std::string namespace_name{take_until(name, ':')};
  if (namespace_name.empty() || name.empty()) return identity;
  for (const char* start : {"system:serviceaccounts", "system:serviceaccounts:"}) {
    std::string group = start;
    if (group.ends_with(':')) group += namespace_name;
    if (std::ranges::count(identity.groups, group) == 0) identity.groups.push_back(group);
  }
  return identity;
}

}  // namespace fairgate::policy
