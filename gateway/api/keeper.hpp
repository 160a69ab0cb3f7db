// Holds the API's Table on the control thread: stores its changes, puts them in force, and runs its
// maintenance.
#pragma once

#include "gateway/api/reply.hpp"
#include "gateway/api/storage.hpp"
#include "gateway/net/loop.hpp"
#include "gateway/sources.hpp"

namespace fairgate::api {

using TablePtr = std::shared_ptr<const Table>;

[[nodiscard]] Time wall_time();

class Keeper {
 public:
  // `publish` gets each new table. Throws std::runtime_error if what is stored cannot be read.
  Keeper(net::Loop& control, gateway::Sources& sources, const std::string& state_dir,
         std::function<void(TablePtr)> publish);

  // Call it whenever the files or a cluster's objects may have changed.
  void observe(const config::Config& files);

  // A change is on disk, and in the Sources, when this returns.
  [[nodiscard]] Reply write(const Request& request, std::string_view user);

  [[nodiscard]] const TablePtr& table() const { return table_; }

 private:
  void maintain();
  void store_and_adopt(Table table);
  void adopt(Table table);

  gateway::Sources& sources_;
  Storage storage_;
  std::function<void(TablePtr)> publish_;
  TablePtr table_;

  // As last observed.
  std::set<config::Protocol> protocols_;
  std::vector<config::Origin> origins_;
  std::map<std::string, config::ApfObjects> clusters_;  // By backend.
  Duration interval_{};
  net::Timer maintenance_;
};

}  // namespace fairgate::api
