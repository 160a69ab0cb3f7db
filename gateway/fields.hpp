// The header fields that the gateway takes out of a request or a reply, and those that it adds.
#pragma once

#include <cstdint>
#include <random>

#include "gateway/http/head.hpp"
#include "gateway/identity/identifier.hpp"
#include "gateway/policy/policy.hpp"
#include "gateway/upstream/fleet.hpp"

namespace fairgate::gateway {

// Counts Max-Forwards down on OPTIONS and TRACE. False if the request may go no further.
[[nodiscard]] bool pass_hop(http::Head& request);

// Gives the request an Audit-ID, which the apiserver adopts, unless it has one.
void ensure_audit_id(http::Head& request, std::mt19937_64& random);

// Takes out the claims that only the gateway may make to a server, and makes them.
void vouch_for(http::Head& request, const identity::Caller& caller, const http::Peer& peer);

// Tells an apiserver, after `vouch_for`, who proved a certificate. Returns the only channel that
// the request may take: the front proxy's never carries one that names nobody.
[[nodiscard]] upstream::Channel carry_identity(http::Head& request, const identity::Caller& caller);

// Takes out the caller's key, and sends `authorization` instead unless that is empty.
void replace_key(http::Head& request, std::string_view authorization);

// Frees the fields of a request that has been answered, but for those that are read at its end:
// Audit-ID for the access log, and Accept for the price of the next such list.
void keep_only_recorded_fields(http::Head& request, const policy::Backend& backend);

// Renames the fields that would pass for the gateway's own in an upstream's reply.
void set_aside_refusal_fields(http::Head& reply);

// Adds the two UID fields of a classified call.
void stamp(http::Head& reply, const policy::Backend& backend, const policy::Call& call);

void add_debug_fields(http::Head& reply, const policy::Backend& backend, const policy::Call& call,
                      std::int32_t seats, Duration waited);

// Sets the status and the fields of one of the gateway's own errors. The refusal outlives the head.
void describe_refusal(http::Head& reply, const policy::Refusal& refusal, const policy::Call& call);

}  // namespace fairgate::gateway
