// Asks one backend's apiserver who a caller is, by a SelfSubjectReview that carries the caller's
// own credential. That needs no rights and none of the gateway's credentials, and it also says
// whether an impersonation is allowed. Any worker may use it, and it outlives reloads.
//
// Each worker remembers the callers that it has met, so a known one takes no lock.
#pragma once

#include <functional>
#include <memory>

#include "gateway/identity/identifier.hpp"
#include "gateway/policy/refusal.hpp"
#include "gateway/upstream/fleet.hpp"

namespace fairgate::identity {

// One request's wait for the apiserver's answer. It may be destroyed only outside its callback.
class Wait {
 public:
  // Calls back when there may be an answer, and at the latest when the wait is over.
  Wait(net::Loop& loop, net::Callback callback);
  void stop();

 private:
  friend class Reviewer;
  net::Mailbox mailbox_;
  net::Timer timer_;
  Instant deadline_;
};

struct Finding {
  bool pending = false;  // Ask again with a Wait; if it had one, when that calls back.
  policy::Verdict refusal;
};

class Reviewer {
 public:
  // `fleet` is part of whatever owns the Reviewer, so holding it keeps both.
  Reviewer(std::weak_ptr<upstream::Fleet> fleet, std::size_t workers);
  ~Reviewer();

  struct Asker {
    std::size_t worker;
    upstream::Pool& pool;
    const config::Timeouts& timeouts;
    Wait* wait;
  };
  // Makes `caller` the one whom the apiserver will take the request for. One who cannot be found
  // out stays as the Identifier left it.
  [[nodiscard]] Finding confirm(const Asker& asker, http::Head& request, Caller& caller);

 private:
  class Desk;
  std::unique_ptr<Desk> desk_;
};

}  // namespace fairgate::identity
