#include "gateway/http/head.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "gateway/policy/text.hpp"

namespace fairgate::http {
namespace {

struct Known {
  std::string_view name;
  Name id;
};

constexpr auto known_names = std::to_array<Known>({
    {"api-key", Name::other_secret},
    {"audit-id", Name::audit_id},
    {"authorization", Name::authorization},
    {"connection", Name::connection},
    {"content-length", Name::content_length},
    {"cookie", Name::cookie},
    {"expect", Name::expect},
    {"forwarded", Name::forwarded},
    {"host", Name::host},
    {"keep-alive", Name::keep_alive},
    {"max-forwards", Name::max_forwards},
    {"proxy-authorization", Name::other_secret},
    {"proxy-connection", Name::proxy_connection},
    {"set-cookie", Name::other_secret},
    {"te", Name::te},
    {"transfer-encoding", Name::transfer_encoding},
    {"upgrade", Name::upgrade},
    {"x-api-key", Name::x_api_key},
    {"x-fairgate-limit", Name::x_fairgate_limit},
    {"x-fairgate-rejected", Name::x_fairgate_rejected},
    {"x-forwarded-for", Name::x_forwarded_for},
    {"x-kubernetes-pf-flowschema-uid", Name::flow_schema_uid},
    {"x-kubernetes-pf-prioritylevel-uid", Name::priority_level_uid},
    {"x-real-ip", Name::x_real_ip},
    {"x-remote-group", Name::x_remote_group},
    {"x-remote-user", Name::x_remote_user},
});

// The length and the outer letters are enough to leave one candidate; a clash does not compile.
constexpr std::size_t slot_of(std::string_view name) {
  const auto letter = [](char c) { return std::size_t{static_cast<unsigned char>(c)} | 0x20U; };
  return (name.size() * 3 + letter(name.front()) * 4 + letter(name.back())) % 256;
}

constexpr auto slots = [] {
  std::array<std::uint8_t, 256> table{};
  for (std::size_t i = 0; i < known_names.size(); ++i) {
    std::uint8_t& slot = table[slot_of(known_names[i].name)];
    if (slot != 0) throw "two known names share a slot";
    slot = static_cast<std::uint8_t>(i + 1);
  }
  return table;
}();

// Compares eight bytes at a time. Setting a bit lowers a letter and, among the characters of a
// field's name, turns no other into a letter or a hyphen.
bool is_spelling_of(std::string_view name, std::string_view lower) {
  constexpr std::size_t step = sizeof(std::uint64_t);
  if (name.size() != lower.size() || name.size() < step) return same_ignoring_case(name, lower);
  const auto same_at = [&](std::size_t at) {
    std::uint64_t given = 0;
    std::memcpy(&given, &name[at], step);
    given |= 0x2020202020202020U;
    return std::memcmp(&given, &lower[at], step) == 0;
  };
  for (std::size_t at = 0; at + step < name.size(); at += step) {
    if (!same_at(at)) return false;
  }
  return same_at(name.size() - step);
}

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

constexpr bool is_host_character(char c) {
  return is_digit(c) || (to_lower(c) >= 'a' && to_lower(c) <= 'z') || c == '.' || c == '-' ||
         c == '_' || c == '~' || c == '%';
}

// The host, with any brackets, and the port with its colon.
std::pair<std::string_view, std::string_view> split_authority(std::string_view authority) {
  const std::size_t colon = authority.rfind(':');
  if (colon == std::string_view::npos || authority.ends_with(']')) return {authority, {}};
  return {authority.substr(0, colon), authority.substr(colon)};
}

bool strip_brackets(std::string_view& host) {
  if (!host.starts_with('[') || !host.ends_with(']')) return false;
  host = host.substr(1, host.size() - 2);
  return true;
}

}  // namespace

Name recognise(std::string_view name) {
  if (name.empty()) return Name::other;
  if (const std::size_t slot = slots[slot_of(name)]; slot != 0) {
    const Known& candidate = known_names[slot - 1];
    if (is_spelling_of(name, candidate.name)) return candidate.id;
  }
  return starts_ignoring_case(name, "x-remote-") ? Name::x_remote_other : Name::other;
}

Field Head::keep(const Field& field) {
  return {keep(field.name), keep(field.value), field.id, field.never_indexed};
}

HeadPtr Head::copy() const {
  auto made = std::make_unique<Head>();
  for (const auto text : {&Head::method, &Head::target, &Head::authority, &Head::reason}) {
    (*made).*text = made->keep(this->*text);
  }
  made->status = status;
  made->version = version;
  made->content_length = content_length;
  made->has_body = has_body;
  made->expects_continue = expects_continue;
  made->accepts_trailers = accepts_trailers;
  made->upgrade = upgrade;
  for (const Field& field : fields) made->fields.push_back(made->keep(field));
  return made;
}

Field* Head::find(Name id) {
  const auto found = std::ranges::find(fields, id, &Field::id);
  return found != fields.end() ? &*found : nullptr;
}

std::optional<std::string_view> Head::find(std::string_view name) const {
  for (const Field& field : fields) {
    if (same_ignoring_case(field.name, name)) return field.value;
  }
  if (name == "host") return authority;
  return std::nullopt;
}

bool is_valid_authority(std::string_view authority) {
  auto [host, port] = split_authority(authority);
  const bool v6 = strip_brackets(host);
  const auto allowed = [v6](char c) { return is_host_character(c) || (v6 && c == ':'); };
  return !host.empty() && std::ranges::all_of(host, allowed) &&
         (port.empty() || std::ranges::all_of(port.substr(1), is_digit));
}

std::string_view host_of(std::string_view authority) {
  std::string_view host = split_authority(authority).first;
  strip_brackets(host);
  if (host.ends_with('.')) host.remove_suffix(1);
  return host;
}

}  // namespace fairgate::http
