// A client's connection of any HTTP version, as seen by whoever needs its place for another.
#pragma once

#include <optional>

#include "gateway/http/stream.hpp"

namespace fairgate::http {

// A connection that has been idle for less may well have a request on its way.
inline constexpr Duration idle_grace = std::chrono::seconds{1};

class Inbound {
 public:
  [[nodiscard]] virtual const Peer& peer() const = 0;
  // Nothing, while it has a request to answer or a reply to deliver. Part of a head is no request.
  [[nodiscard]] virtual std::optional<Instant> idle_since() const = 0;
  // Whether it is busy only with requests that have not arrived whole, and sends no reply.
  [[nodiscard]] virtual bool only_awaits_bodies() const = 0;
  // Closes it now, whatever it is doing.
  virtual void give_way() = 0;

 protected:
  ~Inbound() = default;
};

}  // namespace fairgate::http
