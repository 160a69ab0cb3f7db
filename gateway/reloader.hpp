// Loads the configuration again when one of its files has changed, or when asked. One that cannot
// be used changes nothing. It belongs to the control thread.
//
// It polls the files by name, which sees a rename, a swapped symbolic link and a network file
// system alike, and waits for them to rest, so that a certificate and its key are taken together.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "config/load.hpp"
#include "gateway/lifecycle.hpp"
#include "gateway/net/loop.hpp"

namespace fairgate::gateway {

class Reloader {
 public:
  // Puts a configuration in force and returns true, unless it is already. If it throws, saying why,
  // nothing has changed.
  using Apply = std::function<bool(config::Config)>;

  // `files` are those that the running configuration was loaded from.
  Reloader(net::Loop& loop, config::Options options, const std::vector<std::string>& files,
           Lifecycle& lifecycle, Apply apply);

  void reload_now();

 private:
  using Stamp = std::array<std::int64_t, 5>;
  using Stamps = std::map<std::string, std::optional<Stamp>>;  // Nothing: not looked at yet.

  void poll();
  [[nodiscard]] Stamps look() const;
  void reload(bool asked, const Stamps& before);
  void report_failure(std::string why, bool asked);

  config::Options options_;
  Lifecycle& lifecycle_;
  Apply apply_;
  std::string pipe_;  // A file that can be read only once, if there is one.
  Stamps loaded_;
  Stamps seen_;
  int restless_polls_ = 0;
  int failing_polls_ = 0;
  std::string failure_;
  net::Timer timer_;
};

}  // namespace fairgate::gateway
