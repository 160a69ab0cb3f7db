// A cluster's FlowSchemas or levels, as its lists and watch events have told them. No I/O.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <map>
#include <string>
#include <string_view>

#include "config/config.hpp"
#include "config/flow_control.hpp"

namespace fairgate::cluster {

class Mirror {
 public:
  using Flaws = std::vector<std::string>;

  Mirror(std::string kind, std::string resource)
      : kind_{std::move(kind)}, resource_{std::move(resource)} {}

  [[nodiscard]] const std::string& resource() const { return resource_; }
  [[nodiscard]] bool was_listed() const { return listed_; }
  [[nodiscard]] bool needs_list() const { return version_.empty(); }
  [[nodiscard]] std::string list_target() const;
  [[nodiscard]] std::string watch_target(std::chrono::seconds length) const;

  // These are false if the text is not what an apiserver sends, or tells of an error; a list is
  // then needed. An object that cannot be used is reported, and stays as it last was.
  [[nodiscard]] bool take_list(std::string_view text, Flaws& flaws);
  [[nodiscard]] bool take_event(std::string_view line, Flaws& flaws);
  void forget_version() { version_.clear(); }

  void add_to(config::ApfObjects& objects) const;

 private:
  void take_object(nlohmann::json object, Flaws& flaws);

  std::string kind_;
  std::string resource_;
  std::string version_;
  bool listed_ = false;
  std::map<std::string, config::ApfObject> objects_;
};

}  // namespace fairgate::cluster
