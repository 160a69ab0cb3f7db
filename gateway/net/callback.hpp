// A lambda that captures one pointer, usually `this`. An open stream holds a dozen, and this is
// half the size of a std::function.
#pragma once

#include <bit>
#include <concepts>

namespace fairgate::net {

class Callback {
 public:
  template <std::invocable Lambda>
    requires(sizeof(Lambda) == sizeof(void*))
  Callback(Lambda lambda)
      : call_{[](void* captured) { std::bit_cast<Lambda>(captured)(); }},
        captured_{std::bit_cast<void*>(lambda)} {}

  void operator()() const { call_(captured_); }

 private:
  void (*call_)(void*);
  void* captured_;
};

}  // namespace fairgate::net
