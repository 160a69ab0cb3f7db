// What the admin listener serves: health, metrics and the flow-control dumps.
#pragma once

#include "gateway/http/stream.hpp"
#include "gateway/snapshot.hpp"

namespace fairgate::admin {

class Admin final : public http::Service {
 public:
  // Unless the listener is `on_loopback`, only the admin groups see more than health and metrics.
  Admin(gateway::State& state, net::Loop& loop, http::Service& api, bool on_loopback)
      : state_{state}, loop_{loop}, api_{api}, on_loopback_{on_loopback} {}

  http::Stream::Handler& serve(http::StreamPtr stream, const http::Peer& peer) override;

 private:
  gateway::State& state_;
  net::Loop& loop_;
  http::Service& api_;
  bool on_loopback_;
};

}  // namespace fairgate::admin
