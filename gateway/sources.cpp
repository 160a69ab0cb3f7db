#include "gateway/sources.hpp"

#include "config/built_in.hpp"

namespace fairgate::gateway {

void Sources::set_cluster_objects(const std::string& backend, config::ApfObjects objects) {
  const std::lock_guard lock{lock_};
  replace(cluster_[backend], std::move(objects));
}

void Sources::set_api_objects(config::Protocol protocol, config::ApfObjects objects) {
  const std::lock_guard lock{lock_};
  replace(api_[protocol], std::move(objects));
}

config::ApfObjects Sources::cluster_objects(const config::Backend& backend) {
  const std::lock_guard lock{lock_};
  return of_cluster(backend);
}

config::ApfObjects Sources::of_cluster(const config::Backend& backend) const {
  const auto found = cluster_.find(backend.name);
  return found != cluster_.end() && backend.cluster_user ? found->second : config::ApfObjects{};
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
    const auto base = api_.find(backend.protocol);
    config::ApfObjects effective = config::effective_objects(
        backend, files.given, of_cluster(backend), base != api_.end() ? &base->second : nullptr);
    backend.schemas = std::move(effective.schemas);
    backend.levels = std::move(effective.levels);
  }
  return files;
}

}  // namespace fairgate::gateway
