#include "gateway/worker.hpp"

#include "gateway/exchange.hpp"

namespace fairgate::gateway {

Worker::Worker(State& shared, std::size_t position) : state{shared}, index{position} {
  std::random_device device;
  std::seed_seq seed{device(), device(), device(), device()};
  random.seed(seed);
  if (state.access_log) access_log.emplace(*state.access_log, loop);
}

http::Stream::Handler& Worker::serve(http::StreamPtr stream, const http::Peer& peer) {
  return *new Exchange{*this, std::move(stream), peer};
}

void Worker::adopt(std::shared_ptr<const Snapshot> next) {
  // A reference count of the worker's own, so that requests do not share a cache line across cores.
  const auto holder = std::make_shared<std::shared_ptr<const Snapshot>>(std::move(next));
  loop.post([this, holder] {
    snapshot = {holder, holder->get()};
    store.configure(snapshot->store, snapshot->limits);
  });
}

}  // namespace fairgate::gateway
