// The reply fields that say what is left of a call's limits.
#pragma once

#include <cstddef>
#include <string_view>

#include "gateway/policy/limits/bill.hpp"

namespace fairgate::policy {

class ReplyFields {
 public:
  // For values. It lasts as long as the fields do.
  [[nodiscard]] virtual char* make_room(std::size_t bytes) = 0;
  // The name is static text. The value lies in that room, or in the Limits.
  virtual void add(std::string_view name, std::string_view value) = 0;
  virtual void remove(std::string_view name) = 0;

 protected:
  ~ReplyFields() = default;
};

// When a call's limits were decided, and how long before its reply that was.
struct Decided {
  Clocks at;
  Duration ago{};
};

// Tells what was left at the decision, and waits as of now. RateLimit and RateLimit-Policy are the
// lists of draft-ietf-httpapi-ratelimit-headers-10, and join an upstream's. The draft has no unit
// for tokens. On an inference API its maker's fields tell of those too, and replace an upstream's.
void describe_standing(const Bill& bill, const Decided& decided, ReplyFields& fields);

}  // namespace fairgate::policy
