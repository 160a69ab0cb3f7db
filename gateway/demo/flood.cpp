#include "gateway/demo/flood.hpp"

#include <array>

#include "gateway/net/loop_thread.hpp"
#include "gateway/upstream/fetch.hpp"

namespace fairgate::demo {
namespace {

using namespace std::chrono_literals;

constexpr Duration flood_time = 20s;
constexpr int most_requests = 2000;

enum class Asks { list, chat };

struct Caller {
  const char* key;
  Asks asks;
  int at_once;
  Duration pause;  // Between one reply and the next request.
};

constexpr auto callers = std::to_array<Caller>({
    {"bob-key", Asks::list, 40, 20ms},
    {"bob-key", Asks::chat, 16, 20ms},
    {"bot-key", Asks::list, 5, 200ms},
    {"alice-key", Asks::list, 1, 300ms},
    {"alice-key", Asks::chat, 1, 300ms},
});

upstream::FetchRequest request_of(const Caller& caller) {
  upstream::FetchRequest request{.target = "/api/v1/pods", .timeout = 10s};
  request.fields = {{"Authorization", std::string{"Bearer "} + caller.key}};
  if (caller.asks == Asks::chat) {
    request.method = "POST";
    request.target = "/v1/chat/completions";
    request.fields.emplace_back("Content-Type", "application/json");
    request.body = R"({"model": "demo", "max_tokens": 8,
                       "messages": [{"role": "user", "content": "Who goes next?"}]})";
  }
  return request;
}

}  // namespace

class Flood::Sender {
 public:
  void aim_at(const config::HostPort& listener) {
    endpoint_.address = net::resolve(listener.host, listener.port).front();
    endpoint_.authority = listener.text();
  }

  void start() {
    loop_.post([this] { begin(); });
  }

 private:
  void begin() {
    if (senders_ > 0) return;
    deadline_ = loop_.now() + flood_time;
    requests_left_ = most_requests;
    for (const Caller& caller : callers) {
      senders_ += caller.at_once;
      // Staggered, so that replies do not come in waves.
      for (int i = 0; i < caller.at_once; ++i) send_after(i * 50ms, caller);
    }
  }

  void send_after(Duration pause, const Caller& caller) {
    loop_.run_at(loop_.now() + pause, [this, &caller] { send(caller); });
  }

  void send(const Caller& caller) {
    if (loop_.now() >= deadline_ || requests_left_ == 0) {
      --senders_;
      return;
    }
    --requests_left_;
    fetch(pool_, endpoint_, timeouts_, request_of(caller),
          [this, &caller](const upstream::Fetched&) { send_after(caller.pause, caller); });
  }

  upstream::Endpoint endpoint_;
  config::Timeouts timeouts_;
  Instant deadline_;
  int requests_left_ = 0;
  int senders_ = 0;
  net::Loop loop_;
  upstream::Pool pool_{loop_};
  net::LoopThread thread_{loop_, "flood"};
};

Flood::Flood() : sender_{std::make_unique<Sender>()} {}
Flood::~Flood() = default;

void Flood::aim_at(const std::string& url) {
  sender_->aim_at(config::HostPort::parse(url.substr(url.rfind('/') + 1)).value());
}

void Flood::start() { sender_->start(); }

}  // namespace fairgate::demo
