// FlowSchemas and levels that come from elsewhere than the files, while the gateway runs. A change
// has the control thread make a new Snapshot, without reading a file or asking DNS; changes that
// come together share one. Any thread may use it.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "config/config.hpp"

namespace fairgate::gateway {

// Of objects with one name, the files' wins over the cluster's, and that over the admin API's.
class Sources {
 public:
  // Each replaces all that its source gave before.
  void set_cluster_objects(const std::string& backend, config::ApfObjects objects);
  // These take the place of the built-in objects. Of two with one name, the later wins.
  void set_api_objects(config::Protocol protocol, config::ApfObjects objects);

  [[nodiscard]] config::ApfObjects cluster_objects(const config::Backend& backend);

  // `notify` is called after a change, on the changer's thread, and then not until the next
  // `merge`.
  void on_change(std::function<void()> notify);
  // The files' configuration with the objects in it.
  [[nodiscard]] config::Config merge(config::Config files);

 private:
  void replace(config::ApfObjects& held, config::ApfObjects given);
  [[nodiscard]] config::ApfObjects of_cluster(const config::Backend& backend) const;

  std::mutex lock_;
  std::map<std::string, config::ApfObjects> cluster_;  // By backend.
  std::map<config::Protocol, config::ApfObjects> api_;
  std::function<void()> notify_;
  bool notified_ = false;
};

}  // namespace fairgate::gateway
