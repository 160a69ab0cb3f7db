#include "gateway/upstream/pool.hpp"

#include <atomic>

#include "gateway/http/http1_client.hpp"
#include "gateway/http/http2_client.hpp"
#include "gateway/http/waiting_stream.hpp"

namespace fairgate::upstream {

using Handler = http::Stream::Handler;
using Offer = net::TlsContext::Offer;

// The connections to one endpoint. While HTTP/2 is to be expected, they are made one at a time, and
// streams that find no room wait for the next: a burst of requests then needs only one.
class Pool::Route : public std::enable_shared_from_this<Route> {
 public:
  Route(net::Loop& loop, Endpoint endpoint) : loop_{loop}, endpoint_{std::move(endpoint)} {}

  http::StreamPtr open(Handler& handler, const config::Timeouts& timeouts, Reuse reuse,
                       Sharing sharing) {
    if (sharing == Sharing::none) return open_http1(handler, timeouts, Reuse::never);
    if (!endpoint_.h2c && (!endpoint_.tls || declined_http2_ || sharing == Sharing::in_turn)) {
      return open_http1(handler, timeouts, reuse);
    }
    if (http::Http2Client* connection = find_room()) return connection->open(handler);
    auto* stream = new http::WaitingStream{handler};
    waiting_.push_back(*stream);
    dial(timeouts);
    return http::StreamPtr{stream};
  }

 private:
  friend Dialer;

  [[nodiscard]] net::TlsSession new_session(Offer offer) const {
    return endpoint_.tls ? endpoint_.tls->connect(endpoint_.tls_name, offer) : nullptr;
  }

  // One of our lists, as a pointer that keeps the route.
  template <class List>
  std::shared_ptr<List> share(List& list) {
    return {shared_from_this(), &list};
  }

  http::StreamPtr open_http1(Handler& handler, const config::Timeouts& timeouts, Reuse reuse) {
    if (reuse == Reuse::allowed && !idle_.empty()) return idle_.front().open(handler);
    auto* connection = new http::Http1Client{loop_, endpoint_.address, new_session(Offer::http1),
                                             share(idle_), timeouts};
    return connection->open(handler);
  }

  // Full connections go to the back, so that those which watches fill are seldom looked at.
  http::Http2Client* find_room() {
    const auto found = std::ranges::find_if(shared_, &http::Http2Client::has_room);
    if (found == shared_.end()) return nullptr;
    shared_.splice(shared_.end(), shared_, shared_.begin(), found);
    return &*found;
  }

  void dial(const config::Timeouts& timeouts);

  void serve_waiting(const config::Timeouts& timeouts) {
    dialing_ = false;
    while (!waiting_.empty()) {
      http::Http2Client* connection = find_room();
      if (connection == nullptr && !declined_http2_) return dial(timeouts);
      http::WaitingStream& stream = waiting_.front();
      waiting_.pop_front();
      stream.become(connection != nullptr ? connection->open(stream.handler())
                                          : open_http1(stream.handler(), timeouts, Reuse::allowed));
    }
  }

  void fail_waiting(std::string_view cause) {
    dialing_ = false;
    decltype(waiting_) failed;
    failed.swap(waiting_);  // A handler may open its next stream at once.
    while (!failed.empty()) {
      Handler& handler = failed.front().handler();
      failed.pop_front();
      handler.on_fault({http::Fault::Kind::unreachable, cause});
    }
  }

  net::Loop& loop_;
  Endpoint endpoint_;
  http::IdleConnections idle_;
  http::SharedConnections shared_;
  net::List<http::WaitingStream, http::WaitingStream> waiting_;
  bool dialing_ = false;
  bool declined_http2_ = false;
};

// Makes one connection, of the version that the server chooses.
class Pool::Dialer final : public net::Resident, net::Transport::Handler {
 public:
  Dialer(std::shared_ptr<Route> route, const config::Timeouts& timeouts)
      : Resident{route->loop_, Role::connection},
        route_{std::move(route)},
        timeouts_{timeouts},
        timer_{loop(), [this] { on_broken("connecting timed out"); }},
        transport_{http::connect_to(loop(), *this, route_->endpoint_.address,
                                    route_->new_session(Offer::both_versions))} {
    timer_.expire_after(timeouts.connect);
  }

 private:
  void on_open() override {
    timer_.cancel();
    dispose();
    if (transport_->tls() == nullptr || net::agreed_on_http2(*transport_->tls())) {
      new http::Http2Client{
          loop(), std::move(transport_), route_->share(route_->shared_), timeouts_,
          [route = route_, timeouts = timeouts_](std::optional<std::string_view> failure) {
            failure ? route->fail_waiting(*failure) : route->serve_waiting(timeouts);
          }};
    } else {
      new http::Http1Client{loop(), std::move(transport_), route_->share(route_->idle_), timeouts_};
      route_->declined_http2_ = true;
      route_->serve_waiting(timeouts_);
    }
  }

  void on_broken(std::string_view cause) override {
    timer_.cancel();
    transport_->close();
    dispose();
    route_->fail_waiting(cause);
  }

  // These come only after on_open, and so to the transport's next owner.
  void on_bytes(std::string_view /*bytes*/) override {}
  void on_eof() override {}

  std::shared_ptr<Route> route_;
  config::Timeouts timeouts_;
  net::Timer timer_;
  std::unique_ptr<net::Transport> transport_;
};

void Pool::Route::dial(const config::Timeouts& timeouts) {
  if (!std::exchange(dialing_, true)) new Dialer{shared_from_this(), timeouts};
}

std::uint64_t Endpoint::next_id() {
  static std::atomic<std::uint64_t> made = 0;
  return ++made;
}

http::StreamPtr Pool::open(const Endpoint& endpoint, Handler& handler,
                           const config::Timeouts& timeouts, Reuse reuse, Sharing sharing) {
  return route_to(endpoint)->open(handler, timeouts, reuse, sharing);
}

std::shared_ptr<Pool::Route> Pool::route_to(const Endpoint& endpoint) {
  if (const auto found = routes_.find(endpoint.id); found != routes_.end()) {
    if (auto route = found->second.lock()) return route;
  } else {
    erase_if(routes_, [](const auto& entry) { return entry.second.expired(); });
  }
  auto route = std::make_shared<Route>(loop_, endpoint);
  routes_[endpoint.id] = route;
  return route;
}

}  // namespace fairgate::upstream
