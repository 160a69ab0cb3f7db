// Gives each new connection to the least loaded worker, within the bound on connections.
//
// At the bound, or out of descriptors, a newcomer waits while the workers close idle connections.
// If there are none, it is told to come back. All of it runs on the first worker's loop.
#pragma once

#include <deque>
#include <list>
#include <vector>

#include "gateway/listener.hpp"
#include "gateway/worker.hpp"

namespace fairgate::gateway {

// Adds one to each count for as long as the result lives.
template <class... Counts>
std::shared_ptr<void> count_in(Counts&... counts) {
  (++counts, ...);
  return {nullptr, [&counts...](void*) { (--counts, ...); }};
}

class Reception final : http::Service {
 public:
  // The workers may be added later, before any connection comes.
  Reception(State& state, std::list<Worker>& workers);
  ~Reception() = default;

  void receive(http::Accepted accepted);
  void on_out_of_descriptors();

  [[nodiscard]] Instant last_arrival() const { return last_arrival_; }  // For any thread.

 private:
  [[nodiscard]] net::Loop& loop() const { return workers_.front().loop; }
  [[nodiscard]] std::size_t limit() const;
  [[nodiscard]] bool has_room();
  [[nodiscard]] bool take_reserve();
  [[nodiscard]] bool may_shed_for(const std::string& address) const;
  [[nodiscard]] bool make_waiting_room(const std::string& address);
  void make_room(const std::string& newcomer_address);
  void on_shed(std::size_t connections);
  void hand_over(http::Accepted accepted);
  void refuse(http::Accepted accepted);
  http::Stream::Handler& serve(http::StreamPtr stream, const http::Peer& peer) override;

  State& state_;
  std::list<Worker>& workers_;
  std::size_t descriptors_;
  std::vector<net::Descriptor> reserve_;  // Given up when descriptors run out, to refuse with.
  std::deque<http::Accepted> waiting_;
  std::size_t workers_shedding_ = 0;
  std::size_t shed_ = 0;
  std::string shedding_for_;  // An address.
  Instant next_shedding_;
  std::optional<std::string> only_paused_;  // Until then. Without it, every address is.
  Instant next_warning_;
  std::size_t refusing_ = 0;
  std::atomic<Instant> last_arrival_{Instant::min()};
};

}  // namespace fairgate::gateway
