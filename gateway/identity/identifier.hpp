// Finds out who sent a request, and from where, believing only what is proved. Immutable.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <memory>
#include <string_view>

#include "config/config.hpp"
#include "gateway/http/stream.hpp"
#include "gateway/policy/call.hpp"
#include "gateway/policy/identity.hpp"

namespace fairgate::identity {

enum class Proof : std::uint8_t { none, trusted_peer, certificate, token };

// Its views last as long as the request's head, its stream and the Identifier.
struct Caller {
  const policy::Identity* identity = nullptr;
  std::shared_ptr<const policy::Identity> proved;   // Where the Identifier does not hold it.
  std::shared_ptr<const policy::Identity> acts_as;  // By an impersonation that is allowed.
  Proof proof = Proof::none;
  bool behind_trusted_proxy = false;
  config::Address address;
  std::string_view address_text;
  std::string_view key_bucket;  // Of a key that there is no token file to check.
  std::string_view token;       // The bearer token, valid or not, if no other proof came first.
  config::TokenHash token_hash{};

  void describe(policy::Call& call) const;
  // What keeps `identity` alive, unless the Identifier does.
  [[nodiscard]] const auto& owner() const { return acts_as ? acts_as : proved; }
};

class Identifier {
 public:
  explicit Identifier(const config::Gateway& gateway);  // Keeps the reference.

  [[nodiscard]] Caller identify(const http::Peer& peer, http::Head& request) const;
  [[nodiscard]] bool checks_keys() const { return gateway_.authentication.tokens.has_value(); }

 private:
  void locate(const http::Peer& peer, http::Head& request, Caller& caller) const;
  [[nodiscard]] bool may_state_identity(const http::Peer& peer) const;
  void check_keys(const http::Head& request, Caller& caller) const;

  const config::Gateway& gateway_;
  policy::Identity anonymous_;
  boost::unordered_flat_map<config::TokenHash, policy::Identity, policy::CredentialHasher> tokens_;
};

}  // namespace fairgate::identity
