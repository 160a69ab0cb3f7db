// A request's or reply's first line and fields, in a form that knows no HTTP version.
//
// The fields are end-to-end only: the connection that read the head has taken out Host, the framing
// and the hop-by-hop fields, and the one that sends it writes its own. Views point into the head's
// own storage, or at text that outlives the head's last use.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "apf/request.hpp"
#include "gateway/http/text_store.hpp"

namespace fairgate::http {

// The bounds of a head, and of trailers.
inline constexpr std::size_t max_request_head_bytes = std::size_t{60} * 1024;
inline constexpr std::size_t max_reply_head_bytes = std::size_t{256} * 1024;
inline constexpr std::size_t max_fields = 1000;

// The field names that the gateway acts on, recognised once.
enum class Name : std::uint8_t {
  other,
  // Taken out by the connection.
  connection,
  content_length,
  expect,
  host,
  keep_alive,
  proxy_connection,
  te,
  transfer_encoding,
  upgrade,
  // Kept.
  audit_id,
  authorization,
  cookie,
  flow_schema_uid,
  forwarded,
  max_forwards,
  other_secret,
  priority_level_uid,
  x_api_key,
  x_fairgate_limit,
  x_fairgate_rejected,
  x_forwarded_for,
  x_real_ip,
  x_remote_group,
  x_remote_other,
  x_remote_user,
};

[[nodiscard]] Name recognise(std::string_view name);

struct Field {
  std::string_view name;
  std::string_view value;
  Name id = Name::other;
  bool never_indexed = false;  // Its sender kept it out of HTTP/2's compression, so we must too.
};

class Head final : public apf::Headers {
 public:
  Head() { fields.reserve(usual_fields); }
  Head(const Head&) = delete;
  ~Head() = default;

  [[nodiscard]] std::string_view keep(std::string_view text) { return text_.keep(text); }
  [[nodiscard]] char* make_room(std::size_t bytes) { return text_.make_room(bytes); }
  [[nodiscard]] Field keep(const Field& field);
  [[nodiscard]] std::unique_ptr<Head> copy() const;
  // Built in place: a copy of what has just been written waits for those writes.
  void add(std::string_view name, std::string_view value, Name id = Name::other,
           bool never_indexed = false) {
    Field& field = fields.emplace_back();
    field.name = name;
    field.value = value;
    field.id = id;
    field.never_indexed = never_indexed;
  }
  void add_copy(std::string_view name, std::string_view value) { add(name, keep(value)); }
  [[nodiscard]] Field* find(Name id);
  [[nodiscard]] const Field* find(Name id) const { return const_cast<Head*>(this)->find(id); }
  [[nodiscard]] std::optional<std::string_view> find(std::string_view name) const override;
  [[nodiscard]] bool is_interim() const { return status / 100 == 1 && status != 101; }
  [[nodiscard]] bool may_have_body() const {
    return status / 100 != 1 && status != 204 && status != 304;
  }
  // The Content-Length to send, where the status allows one.
  [[nodiscard]] std::optional<std::uint64_t> stated_length() const {
    return may_have_body() || status == 304 ? content_length : std::nullopt;
  }

  std::string_view method;
  std::string_view target;     // Path and query as they arrived, or `*`.
  std::string_view authority;  // Empty only from HTTP/1.0.
  std::string_view reason;
  int status = 0;
  int version = 11;  // As received: 10, 11 or 20.

  // A reply to HEAD has a length and no body; a streamed one has a body and no length.
  std::optional<std::uint64_t> content_length;
  bool has_body = false;
  bool expects_continue = false;
  bool accepts_trailers = false;  // `TE: trailers`, which gRPC servers insist on.
  // The protocol that a request asks to switch to, or that a 101 switches to. Static text.
  std::string_view upgrade;

  std::vector<Field> fields;

 private:
  static constexpr std::size_t usual_fields = 11;

  TextStore text_;
};

using HeadPtr = std::unique_ptr<Head>;

// Whether the text is a host with an optional port.
[[nodiscard]] bool is_valid_authority(std::string_view authority);

// The authority without its port, brackets or final dot.
[[nodiscard]] std::string_view host_of(std::string_view authority);

}  // namespace fairgate::http
