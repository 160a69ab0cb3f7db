// One thread that serves requests, with what it has to itself. A connection stays on its worker.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <random>

#include "gateway/http/stream.hpp"
#include "gateway/policy/cadence.hpp"
#include "gateway/snapshot.hpp"
#include "gateway/upstream/pool.hpp"

namespace fairgate::gateway {

struct Worker final : http::Service {
  Worker(State& shared, std::size_t position);

  http::Stream::Handler& serve(http::StreamPtr stream, const http::Peer& peer) override;
  // New requests arrive under this snapshot. Any thread may call it.
  void adopt(std::shared_ptr<const Snapshot> next);

  State& state;
  const std::size_t index;
  std::atomic<std::size_t> connections = 0;  // Any thread may use it.

  net::Loop loop;
  upstream::Pool pool{loop};
  store::Link store{loop, state.books, index == 0};
  std::shared_ptr<const Snapshot> snapshot;
  std::optional<record::AccessLog::Writer> access_log;
  policy::Cadence cadence;
  std::mt19937_64 random;
};

}  // namespace fairgate::gateway
