#include "gateway/http/message.hpp"

#include "gateway/policy/text.hpp"

namespace fairgate::http {

void add_field(Head& head, const Field& field) {
  switch (field.id) {
    case Name::expect:
      if (!same_ignoring_case(field.value, "100-continue")) break;
      head.expects_continue = head.version > 10;
      return;
    case Name::te:
      head.accepts_trailers |= list_has(field.value, "trailers");
      return;
    case Name::connection:
    case Name::content_length:
    case Name::host:
    case Name::keep_alive:
    case Name::proxy_connection:
    case Name::transfer_encoding:
    case Name::upgrade:
      return;
    default:
      break;
  }
  head.add(field.name, field.value, field.id, field.never_indexed);
}

void add_trailer(HeadPtr& trailers, const Field& field) {
  if (field.id != Name::other) return;
  if (!trailers) trailers = std::make_unique<Head>();
  trailers->fields.push_back(trailers->keep(field));
}

std::optional<Fault> check_first_line(const Head& head, Reads reads) {
  if (reads == Reads::replies) {
    if (head.status >= 100 && head.status <= 599) return std::nullopt;
    return malformed("the status is not from 100 to 599");
  }
  if (head.method == "CONNECT") return Fault{Fault::Kind::unsupported, "CONNECT"};
  if (head.target == "*" ? head.method == "OPTIONS" : head.target.starts_with('/')) {
    return std::nullopt;
  }
  return malformed("the target is neither a path nor an http URL");
}

}  // namespace fairgate::http
