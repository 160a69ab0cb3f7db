#include "gateway/policy/kubernetes/costs.hpp"

#include <xxhash.h>

#include <algorithm>

#include "gateway/policy/kubernetes/selectors.hpp"
#include "gateway/policy/text.hpp"
#include "gateway/policy/url.hpp"

namespace fairgate::policy {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t max_list_seats = 100;
constexpr std::uint64_t max_replay_seats = 10;  // It is served from the watch cache.
constexpr std::int32_t max_write_seats = 10;
constexpr std::int32_t watchers_per_seat = 10;
constexpr Duration fan_out_time = 5ms;
constexpr Duration largest_kept = 10min;

std::uint64_t mix(std::uint64_t hash, std::string_view text) {
  return XXH3_64bits_withSeed(text.data(), text.size(), hash);
}

std::string parameter(const Call& call, std::string_view name) {
  return query_value(call.query, name).value_or("");
}

bool is_write(std::string_view verb) {
  return verb == "create" || verb == "update" || verb == "patch" || verb == "delete";
}

// The apiserver indexes these, so a write to a pod wakes only its own node's.
bool watches_one_nodes_pods(const Call& call) {
  if (call.request.resource != "pods" || !call.request.api_group.empty()) return false;
  const std::string selector = parameter(call, "fieldSelector");
  for (std::string_view terms = selector; !terms.empty();) {
    std::string_view value = take_until(terms, ',');
    if (take_until(value, '=') == "spec.nodeName" && !value.empty() && value != "=") return true;
  }
  return false;
}

}  // namespace

Replay replay_of(const Call& call) {
  if (!call.request.name.empty()) return Replay::none;  // One object is not worth waiting for.
  if (const auto asked = query_flag(call.query, "sendInitialEvents")) {
    if (!*asked) return Replay::none;
    return query_flag(call.query, "allowWatchBookmarks").value_or(false) ? Replay::marked
                                                                         : Replay::unmarked;
  }
  const std::string version = parameter(call, "resourceVersion");
  return version.empty() || version == "0" ? Replay::unmarked : Replay::none;
}

bool has_variable_cost(const Call& call) {
  const apf::Request& request = call.request;
  if (!request.is_resource || !call.classification) return false;
  if (request.verb == "list" || request.verb == "deletecollection") return request.name.empty();
  return request.verb == "watch" ? replay_of(call) != Replay::none : is_write(request.verb);
}

apf::Cost CostBook::price(const Call& call, Instant now) {
  return is_write(call.request.verb) ? price_write(call.request) : price_list(call, now);
}

apf::Cost CostBook::price_list(const Call& call, Instant now) {
  const std::uint64_t scope = scope_of(call.request, call.request.namespace_name, "");
  std::uint64_t bytes = 0;
  if (const std::uint64_t* known = by_shape_.find(shape_of(call, scope))) {
    bytes = *known;
  } else if (const Largest* largest = by_scope_.find(scope);
             largest != nullptr && now - largest->seen < largest_kept) {
    bytes = largest->bytes;
  }
  const std::uint64_t seats = (bytes + bytes_per_seat - 1) / bytes_per_seat;
  const std::uint64_t most = call.request.verb == "watch" ? max_replay_seats : max_list_seats;
  return {.initial_seats = static_cast<std::int32_t>(std::clamp<std::uint64_t>(seats, 1, most))};
}

apf::Cost CostBook::price_write(const apf::Request& request) const {
  const auto count = [&](std::string_view namespace_name, std::string_view name) {
    const auto found = watchers_.find(scope_of(request, namespace_name, name));
    return found != watchers_.end() ? found->second : 0;
  };
  apf::Cost cost{.watchers = count("", "")};
  if (!request.namespace_name.empty()) cost.watchers += count(request.namespace_name, "");
  if (!request.name.empty()) cost.watchers += count(request.namespace_name, request.name);
  const bool stores = request.resource != "serviceaccounts" || request.subresource != "token";
  if (cost.watchers < watchers_per_seat || !stores) return cost;

  const std::int32_t seats = (cost.watchers + watchers_per_seat - 1) / watchers_per_seat;
  cost.final_seats = std::min(seats, max_write_seats);
  cost.additional_latency = fan_out_time * seats / cost.final_seats;
  return cost;
}

// A price rises at once and falls by halves, since the last page of a list is a short one.
void CostBook::learn(const Call& call, std::uint64_t bytes, bool whole, Instant now) {
  const std::uint64_t scope = scope_of(call.request, call.request.namespace_name, "");
  const Largest* largest = by_scope_.find(scope);
  const bool is_largest =
      largest == nullptr || bytes >= largest->bytes || now - largest->seen >= largest_kept;
  if (is_largest) by_scope_.put(scope, {bytes, now});

  const std::uint64_t shape = shape_of(call, scope);
  if (std::uint64_t* known = by_shape_.find(shape)) {
    *known = std::max(bytes, whole ? (*known + bytes) / 2 : *known);
  } else if (whole) {
    by_shape_.put(shape, bytes);
  }
}

void CostBook::count_watch(const Call& call, int change) {
  if (watches_one_nodes_pods(call)) return;
  const std::uint64_t scope =
      scope_of(call.request, call.request.namespace_name, call.request.name);
  std::int32_t& count = watchers_[scope];
  count += change;
  if (count == 0) watchers_.erase(scope);
}

std::uint64_t CostBook::scope_of(const apf::Request& request, std::string_view namespace_name,
                                 std::string_view name) const {
  return mix(mix(mix(mix(seed_, request.api_group), request.resource), namespace_name), name);
}

// All that decides how much comes back. With resourceVersion=0 the limit is ignored.
std::uint64_t CostBook::shape_of(const Call& call, std::uint64_t scope) {
  std::uint64_t hash = mix(scope, call.request.header("accept").value_or(""));
  for (const char* name : {"labelSelector", "fieldSelector", "limit"}) {
    hash = mix(hash, parameter(call, name));
  }
  hash = mix(hash, parameter(call, "resourceVersion") == "0" ? "any" : "");
  return mix(hash, parameter(call, "continue").empty() ? "" : "later");
}

}  // namespace fairgate::policy
