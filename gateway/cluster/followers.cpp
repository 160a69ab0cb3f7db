#include "gateway/cluster/followers.hpp"

#include "config/built_in.hpp"
#include "gateway/log.hpp"

namespace fairgate::cluster {
namespace {

constexpr auto longest_start = std::chrono::seconds{5};

// What has been heard from one backend's cluster.
struct News {
  void note() {
    if (!std::exchange(any, true)) first.set_value();
  }
  std::promise<void> first;
  bool any = false;
  bool has_objects = false;
};

}  // namespace

void Followers::follow(const config::Config& config) {
  std::erase_if(by_backend_, [&](const auto& entry) {
    const config::Backend* backend = config::find_named(config.backends, entry.first);
    return backend == nullptr || !entry.second.follower->suits(*backend);
  });
  for (const config::Backend& backend : config.backends) {
    if (!backend.cluster_user || backend.max_in_flight || by_backend_.contains(backend.name)) {
      continue;
    }
    by_backend_[backend.name] = start(backend, config.gateway.timeouts);
  }
}

Followers::Entry Followers::start(const config::Backend& backend,
                                  const config::Timeouts& timeouts) {
  const auto news = std::make_shared<News>();
  const auto on_objects = [this, news, name = backend.name](config::ApfObjects objects) {
    log::info("backend {}: the cluster has {} FlowSchemas and {} levels", name,
              objects.schemas.size(), objects.levels.size());
    sources_.set_cluster_objects(name, std::move(objects));
    news->has_objects = true;
    news->note();
  };
  const auto on_trouble = [news, name = backend.name](const std::string& cause) {
    log::warning("backend {}: cannot follow the cluster's FlowSchemas and levels{}: {}", name,
                 news->has_objects ? ", so the last ones stay in force" : " yet", cause);
    news->note();
  };
  return {
      news->first.get_future(),
      std::make_unique<Follower>(backend, timeouts, Follower::Listener{on_objects, on_trouble})};
}

bool Followers::await_first_news() {
  const auto deadline = std::chrono::steady_clock::now() + longest_start;
  for (auto& [name, entry] : by_backend_) entry.first_news.wait_until(deadline);
  return !by_backend_.empty();
}

}  // namespace fairgate::cluster
