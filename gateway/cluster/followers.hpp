// A Follower for each backend that has a cluster user. It belongs to the control thread.
#pragma once

#include <future>
#include <map>
#include <string>

#include "gateway/cluster/follower.hpp"
#include "gateway/sources.hpp"

namespace fairgate::cluster {

class Followers {
 public:
  explicit Followers(gateway::Sources& sources) : sources_{sources} {}

  // Starts, replaces and stops Followers to suit the configuration.
  void follow(const config::Config& config);
  // Waits a few seconds at most for each to have objects or trouble, so that the first requests
  // are classified as the cluster would. False if there are none.
  [[nodiscard]] bool await_first_news();

 private:
  struct Entry {
    std::future<void> first_news;
    std::unique_ptr<Follower> follower;
  };

  [[nodiscard]] Entry start(const config::Backend& backend, const config::Timeouts& timeouts);

  gateway::Sources& sources_;
  std::map<std::string, Entry> by_backend_;
};

}  // namespace fairgate::cluster
