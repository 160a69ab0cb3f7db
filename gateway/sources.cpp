#include "gateway/sources.hpp"

#include "config/built_in.hpp"

namespace fairgate::gateway {
namespace {

template <class Object>
void append(std::vector<Object>& objects, const std::vector<Object>& later) {
  objects.insert(objects.end(), later.begin(), later.end());
}

}  // namespace

void Sources::set_cluster_objects(const std::string& backend, config::ApfObjects objects) {
  const std::lock_guard lock{lock_};
  replace(cluster_[backend], std::move(objects));
}

void Sources::set_stored_objects(config::ApfObjects objects) {
  const std::lock_guard lock{lock_};
  replace(stored_, std::move(objects));
}

void Sources::replace(config::ApfObjects& held, config::ApfObjects given) {
  if (held == given) return;
  held = std::move(given);
  if (notify_ && !std::exchange(notified_, true)) notify_();
}

void Sources::on_change(std::function<void()> notify) {
  const std::lock_guard lock{lock_};
  notify_ = std::move(notify);
}

config::Config Sources::merge(config::Config files) {
  const std::lock_guard lock{lock_};
  notified_ = false;
  for (config::Backend& backend : files.backends) {
    config::ApfObjects others;
    const auto cluster = cluster_.find(backend.name);
    if (cluster != cluster_.end() && backend.cluster_user) others = cluster->second;
    append(others.schemas, stored_.schemas);
    append(others.levels, stored_.levels);
    config::ApfObjects effective = config::effective_objects(backend, files.given, others);
    backend.schemas = std::move(effective.schemas);
    backend.levels = std::move(effective.levels);
  }
  return files;
}

}  // namespace fairgate::gateway
