// Lists and watches a cluster's FlowSchemas and levels as the gateway's own user.
//
// It has a thread, a loop, TLS contexts and connections of its own, and hands out nothing but
// objects, so no caller's request can come to run as that user.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "config/config.hpp"

namespace fairgate::cluster {

class Follower {
 public:
  // Both are called on the Follower's thread. After trouble it tries again, and the last objects
  // that it gave stay the best there are.
  struct Listener {
    std::function<void(config::ApfObjects)> on_objects;  // All of them, whenever they differ.
    std::function<void(const std::string&)> on_trouble;  // Once for each new cause.
  };

  // The backend has a `cluster_user`.
  Follower(config::Backend backend, const config::Timeouts& timeouts, Listener listener);
  ~Follower();

  // Whether it would reach the same cluster in the same way for this backend.
  [[nodiscard]] bool suits(const config::Backend& backend) const;

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

// The objects as they are now. It blocks, and throws std::runtime_error saying why it cannot.
[[nodiscard]] config::ApfObjects list_objects(const config::Backend& backend,
                                              const config::Timeouts& timeouts);

}  // namespace fairgate::cluster
