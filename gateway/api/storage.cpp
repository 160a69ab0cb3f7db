#include "gateway/api/storage.hpp"

#include <fmt/core.h>

#include <stdexcept>

namespace fairgate::api {
namespace {

constexpr const char* file = "objects.sqlite";

// The manifest of a deleted built-in object is empty.
constexpr store::Database::Format format{
    1, "CREATE TABLE objects (kind TEXT, name TEXT, manifest TEXT, PRIMARY KEY (kind, name))"};

ObjectPtr read(const Key& key, const std::string& manifest, const std::string& folder) {
  if (manifest.empty()) return nullptr;
  config::Diagnostics found;
  std::optional<Object> object = decode(manifest, found);
  if (!object) {
    throw std::runtime_error{fmt::format("{}/{} has a damaged {} {}:\n{}", folder, file,
                                         key.kind.name, config::quote(key.name), render(found))};
  }
  return std::make_shared<const Object>(std::move(*object));
}

}  // namespace

Storage::Storage(const std::string& folder) : database_{folder, file, format} {
  store::Statement rows{database_, "SELECT name, manifest FROM objects WHERE kind = ?1"};
  for (const Kind& kind : kinds) {
    for (rows.with(kind.name); rows.step();) {
      const Key key{kind, rows.text(0)};
      objects_[key] = read(key, rows.text(1), folder);
    }
  }
}

void Storage::save(Table::Objects objects) {
  if (objects == objects_) return;
  database_.transact([&] {
    store::Statement erase{database_, "DELETE FROM objects WHERE kind = ?1 AND name = ?2"};
    for (const auto& [key, object] : objects_) {
      if (!objects.contains(key)) erase.with(key.kind.name, key.name).step();
    }
    store::Statement put{database_, "REPLACE INTO objects VALUES (?1, ?2, ?3)"};
    for (const auto& [key, object] : objects) {
      if (const auto old = objects_.find(key); old != objects_.end() && old->second == object)
        continue;
      put.with(key.kind.name, key.name, object ? to_json(*object) : "").step();
    }
  });
  objects_ = std::move(objects);
}

}  // namespace fairgate::api
