#include "gateway/identity/identifier.hpp"

#include <algorithm>

#include "apf/sha256.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::identity {
namespace {

using http::Name;

constexpr std::string_view key_buckets = "0123456789abcdef";

bool contains(const std::vector<config::Cidr>& blocks, const config::Address& address) {
  return std::ranges::any_of(blocks, [&](const auto& block) { return block.contains(address); });
}

// Some load balancers add the port.
std::optional<config::Address> parse_hop(std::string_view hop) {
  const auto address = config::Address::parse(hop);
  return address ? address : config::Address::parse(http::host_of(hop));
}

std::string_view bearer_token(const http::Head& request) {
  const http::Field* field = request.find(Name::authorization);
  if (field == nullptr) return {};
  std::string_view rest = field->value;
  return same_ignoring_case(take_until(rest, ' '), "bearer") ? take_until(rest, ' ') : "";
}

std::string_view api_key(const http::Head& request) {
  const http::Field* field = request.find(Name::x_api_key);
  return field != nullptr ? field->value : "";
}

std::optional<policy::Identity> stated_identity(const http::Head& request) {
  const http::Field* user = request.find(Name::x_remote_user);
  if (user == nullptr || user->value.empty()) return std::nullopt;
  policy::Identity identity{std::string{user->value}};
  for (const http::Field& field : request.fields) {
    if (field.id == Name::x_remote_group && !field.value.empty()) {
      identity.groups.emplace_back(field.value);
    }
  }
  return identity;
}

void adopt(policy::Identity identity, Proof proof, Caller& caller) {
  caller.proved = std::make_shared<policy::Identity>(with_implied_group(std::move(identity)));
  caller.identity = caller.proved.get();
  caller.proof = proof;
}

}  // namespace

void Caller::describe(policy::Call& call) const {
  call.request.user = identity->user;
  call.request.groups = identity->groups;
  call.request.address = address_text;
  call.address = address;
}

Identifier::Identifier(const config::Gateway& gateway)
    : gateway_{gateway},
      anonymous_{policy::with_implied_group({std::string{apf::anonymous_user}})} {
  if (!checks_keys()) return;
  for (const config::TokenEntry& entry : *gateway.authentication.tokens) {
    tokens_[entry.hash] = policy::with_implied_group({entry.user, entry.uid, entry.groups});
  }
}

Caller Identifier::identify(const http::Peer& peer, http::Head& request) const {
  Caller caller{.identity = &anonymous_};
  locate(peer, request, caller);
  if (auto stated = may_state_identity(peer) ? stated_identity(request) : std::nullopt) {
    adopt(std::move(*stated), Proof::trusted_peer, caller);
  } else if (const auto& name = peer.certificate) {
    adopt({.user = name->common_name, .groups = name->organizations}, Proof::certificate, caller);
  } else {
    check_keys(request, caller);
  }
  return caller;
}

// Each trusted proxy vouches for the hop on its left; the first that is not one is the client.
void Identifier::locate(const http::Peer& peer, http::Head& request, Caller& caller) const {
  caller.address = peer.address;
  caller.address_text = peer.address_text;
  caller.behind_trusted_proxy = contains(gateway_.trusted_proxies, peer.address);
  if (!caller.behind_trusted_proxy) return;

  bool trusted = true;
  for (auto field = request.fields.rbegin(); trusted && field != request.fields.rend(); ++field) {
    std::string_view hops = field->id == Name::x_forwarded_for ? field->value : "";
    while (trusted && !hops.empty()) {
      const std::size_t start = hops.rfind(',') + 1;
      const auto hop = parse_hop(trim(hops.substr(start)));
      if (hop) caller.address = *hop;
      trusted = hop && contains(gateway_.trusted_proxies, *hop);
      hops = hops.substr(0, std::max(start, 1UL) - 1);
    }
  }
  caller.address_text = request.keep(caller.address.text());
}

bool Identifier::may_state_identity(const http::Peer& peer) const {
  const config::Authentication& trust = gateway_.authentication;
  return contains(trust.request_header_cidrs, peer.address) ||
         (peer.certificate &&
          std::ranges::count(trust.request_header_names, peer.certificate->common_name) > 0);
}

void Identifier::check_keys(const http::Head& request, Caller& caller) const {
  caller.token = bearer_token(request);
  for (const std::string_view key : {caller.token, api_key(request)}) {
    if (key.empty()) continue;
    const config::TokenHash hash = sha256(key);
    if (key.data() == caller.token.data()) caller.token_hash = hash;
    if (!checks_keys()) {
      caller.key_bucket = key_buckets.substr(hash.back() % key_buckets.size(), 1);
      return;
    }
    if (const auto found = tokens_.find(hash); found != tokens_.end()) {
      caller.identity = &found->second;
      caller.proof = Proof::token;
      return;
    }
  }
}

}  // namespace fairgate::identity
