#include "gateway/upstream/pool.hpp"

#include <atomic>

namespace fairgate::upstream {

std::uint64_t Endpoint::next_id() {
  static std::atomic<std::uint64_t> made = 0;
  return ++made;
}

http::StreamPtr Pool::open(const Endpoint& endpoint, http::Stream::Handler& handler,
                           const config::Timeouts& timeouts, Reuse reuse) {
  auto idle = idle_list(endpoint);
  if (reuse == Reuse::allowed && !idle->empty()) return idle->front().open(handler);
  net::TlsSession session = endpoint.tls ? endpoint.tls->connect(endpoint.tls_name) : nullptr;
  auto* connection =
      new http::Http1Client{loop_, endpoint.address, std::move(session), std::move(idle), timeouts};
  return connection->open(handler);
}

std::shared_ptr<http::IdleConnections> Pool::idle_list(const Endpoint& endpoint) {
  if (const auto found = idle_.find(endpoint.id); found != idle_.end()) {
    if (auto list = found->second.lock()) return list;
  } else {
    erase_if(idle_, [](const auto& entry) { return entry.second.expired(); });
  }
  auto list = std::make_shared<http::IdleConnections>();
  idle_[endpoint.id] = list;
  return list;
}

}  // namespace fairgate::upstream
