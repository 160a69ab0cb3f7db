// Serves the API on the admin listener. Reads and watches are answered on the service thread, from
// the latest Table; writes go to the Keeper, on the control thread.
#pragma once

#include "gateway/api/keeper.hpp"
#include "gateway/http/stream.hpp"
#include "gateway/snapshot.hpp"

namespace fairgate::api {

class Call;

class Endpoint final : public http::Service {
 public:
  struct Threads {
    net::Loop& service;
    net::Loop& control;
    // From the control thread: calls back, on any thread, once every worker has what the Sources
    // now hold.
    std::function<void(std::function<void()>)> when_in_force;
  };

  // Make it before the threads run. Throws as Keeper does.
  Endpoint(gateway::State& state, const config::Config& files, Threads threads, bool on_loopback);
  ~Endpoint();

  // On the control thread. See Keeper::observe.
  void observe(const config::Config& files) { keeper_.observe(files); }

  http::Stream::Handler& serve(http::StreamPtr stream, const http::Peer& peer) override;

 private:
  friend Call;

  void adopt(TablePtr table);

  gateway::State& state_;
  Threads threads_;
  bool on_loopback_;
  Keeper keeper_;

  TablePtr table_;
  net::List<Call, Call> watches_;
  std::atomic<std::size_t> writes_ = 0;
};

}  // namespace fairgate::api
