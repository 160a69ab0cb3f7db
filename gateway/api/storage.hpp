// The API's own objects in the state folder. It blocks on the disk, and throws std::runtime_error.
#pragma once

#include "gateway/api/table.hpp"
#include "gateway/store/sqlite.hpp"

namespace fairgate::api {

class Storage {
 public:
  // With no folder, nothing outlives the process.
  explicit Storage(const std::string& folder);

  // As Table::own.
  [[nodiscard]] const Table::Objects& objects() const { return objects_; }
  // Writes what differs: all of it, or none.
  void save(Table::Objects objects);

 private:
  store::Database database_;
  Table::Objects objects_;
};

}  // namespace fairgate::api
