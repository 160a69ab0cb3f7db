// The limits' one short lock, and the token usage that it also guards. It outlives reloads; any
// thread may use it, though never while it holds a Gate's lock.
#pragma once

#include <mutex>

#include "gateway/policy/limits/usage.hpp"

namespace fairgate::admission {

class Books {
 public:
  // Runs `use()` under the lock, and returns what it does.
  decltype(auto) locked(auto&& use) const {
    const std::lock_guard lock{lock_};
    return use();
  }

  policy::TokenUsage usage;  // Under the lock.

 private:
  mutable std::mutex lock_;
};

}  // namespace fairgate::admission
