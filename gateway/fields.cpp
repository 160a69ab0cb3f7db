#include "gateway/fields.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <charconv>

#include "gateway/identity/credentials.hpp"
#include "gateway/policy/errors.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::gateway {
namespace {

using http::Field;
using http::Name;

std::string_view via(int version) {
  if (version == 20) return "2 fairgate";
  return version == 10 ? "1.0 fairgate" : "1.1 fairgate";
}

// The apiserver reads only the first X-Forwarded-For line, so there is just one.
std::string_view forwarding_chain(http::Head& request, const http::Peer& peer) {
  std::string chain;
  for (const Field& field : request.fields) {
    if (field.id == Name::x_forwarded_for) chain.append(field.value).append(", ");
  }
  return request.keep(chain + peer.address_text);
}

// An upstream's value is dropped if it is the same as ours, and otherwise moved to `other_name`.
void stamp_one(http::Head& reply, const Field& ours, std::string_view other_name) {
  while (Field* theirs = reply.find(ours.id)) {
    if (theirs->value == ours.value) {
      reply.fields.erase(reply.fields.begin() + (theirs - reply.fields.data()));
    } else {
      *theirs = {other_name, theirs->value};
    }
  }
  reply.add(ours.name, ours.value, ours.id);
}

}  // namespace

bool pass_hop(http::Head& request) {
  if (request.method != "OPTIONS" && request.method != "TRACE") return true;
  Field* field = request.find(Name::max_forwards);
  std::uint32_t hops = 0;
  if (field == nullptr ||
      std::from_chars(field->value.begin(), field->value.end(), hops).ec != std::errc{}) {
    return true;
  }
  if (hops > 0) field->value = request.keep(std::to_string(hops - 1));
  return hops > 0;
}

void ensure_audit_id(http::Head& request, std::mt19937_64& random) {
  if (request.find(Name::audit_id) != nullptr) return;
  static constexpr auto digit_pairs =
      std::to_array<std::size_t>({0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34});
  constexpr std::string_view hex = "0123456789abcdef";
  const auto bytes = std::bit_cast<std::array<std::uint8_t, 16>>(std::array{random(), random()});
  std::array<char, 36> uuid;
  uuid.fill('-');
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    uuid[digit_pairs[i]] = hex[bytes[i] >> 4U];
    uuid[digit_pairs[i] + 1] = hex[bytes[i] & 15U];
  }
  uuid[14] = '4';  // The version and variant of a random UUID.
  uuid[19] = '8';
  request.add("Audit-ID", request.keep(std::string_view{uuid.data(), uuid.size()}), Name::audit_id);
}

void vouch_for(http::Head& request, const identity::Caller& caller, const http::Peer& peer) {
  const bool trusted = caller.behind_trusted_proxy;
  const std::string_view chain = trusted ? forwarding_chain(request, peer) : peer.address_text;
  std::erase_if(request.fields, [trusted](const Field& field) {
    switch (field.id) {
      case Name::x_remote_user:
      case Name::x_remote_group:
      case Name::x_remote_other:
      case Name::x_forwarded_for:
        return true;
      case Name::forwarded:
      case Name::x_real_ip:
        return !trusted;
      default:
        return false;
    }
  });
  request.add("X-Forwarded-For", chain, Name::x_forwarded_for);
  request.add("Via", via(request.version));
}

upstream::Channel carry_identity(http::Head& request, const identity::Caller& caller) {
  if (caller.proof != identity::Proof::certificate) return upstream::Channel::pass_through;
  identity::state_identity(*caller.proved,
                           [&](auto name, const std::string& value) { request.add(name, value); });
  return upstream::Channel::front_proxy;
}

void replace_key(http::Head& request, std::string_view authorization) {
  std::erase_if(request.fields, [](const Field& field) {
    return field.id == Name::authorization || field.id == Name::x_api_key;
  });
  if (!authorization.empty()) request.add("Authorization", authorization, Name::authorization);
}

void keep_only_recorded_fields(http::Head& request, const policy::Backend& backend) {
  std::erase_if(request.fields, [&backend](const Field& field) {
    const bool prices = backend.is_kubernetes() && same_ignoring_case(field.name, "accept");
    return field.id != Name::audit_id && !prices;
  });
  request.fields.shrink_to_fit();
}

void set_aside_refusal_fields(http::Head& reply) {
  for (Field& field : reply.fields) {
    if (field.id == Name::x_fairgate_rejected)
      field = {"X-Fairgate-Upstream-Rejected", field.value};
    if (field.id == Name::x_fairgate_limit) field = {"X-Fairgate-Upstream-Limit", field.value};
  }
}

void stamp(http::Head& reply, const policy::Backend& backend, const policy::Call& call) {
  stamp_one(reply,
            {"X-Kubernetes-PF-FlowSchema-UID", backend.schema_of(call).uid, Name::flow_schema_uid},
            "X-Fairgate-Upstream-FlowSchema-UID");
  stamp_one(
      reply,
      {"X-Kubernetes-PF-PriorityLevel-UID", backend.level_of(call).uid, Name::priority_level_uid},
      "X-Fairgate-Upstream-PriorityLevel-UID");
}

void add_debug_fields(http::Head& reply, const policy::Backend& backend, const policy::Call& call,
                      std::int32_t seats, Duration waited) {
  const std::chrono::duration<double, std::milli> wait = waited;
  reply.add("X-Fairgate-Flow-Schema", backend.schema_of(call).name);
  reply.add("X-Fairgate-Priority-Level", backend.level_of(call).name);
  reply.add_copy("X-Fairgate-Seats", std::to_string(seats));
  reply.add_copy("Server-Timing", fmt::format("queue;dur={:.1f}", wait.count()));
}

void describe_refusal(http::Head& reply, const policy::Refusal& refusal, const policy::Call& call) {
  reply.status = refusal.status();
  reply.add("Content-Type", "application/json");
  reply.add("X-Fairgate-Rejected", refusal.word());
  if (!refusal.limit.empty()) reply.add("X-Fairgate-Limit", refusal.limit);
  if (refusal.reason == policy::Reason::unauthorized) reply.add("WWW-Authenticate", "Bearer");
  if (refusal.retry_after) {
    reply.add_copy("Retry-After",
                   std::to_string(policy::retry_after_seconds(*refusal.retry_after)));
  }
  if (call.dialect == policy::Dialect::kubernetes) return;
  if (refusal.retry_after) {
    const auto wait = std::chrono::ceil<std::chrono::milliseconds>(*refusal.retry_after);
    reply.add_copy("retry-after-ms", std::to_string(std::max<std::int64_t>(1, wait.count())));
  }
  if (policy::retry_is_futile(refusal)) reply.add("x-should-retry", "false");
}

}  // namespace fairgate::gateway
