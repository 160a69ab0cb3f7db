// The server behind the proxy under test. By target:
//   /v1/chat/completions   a whole completion at once, or a stream of tokens from the engine
//   ...?watch=true         one event, and then an open stream
//   .../exec               a tunnel that echoes
//   /health, /readyz, /metrics, and /stats for the driver
//   anything else          reply_bytes bytes after `service` seconds, however many ask at once

#include <fmt/core.h>

#include <charconv>

#include "test/bench/tool/commands.hpp"
#include "test/bench/tool/engine.hpp"
#include "test/bench/tool/http.hpp"

namespace fairgate::bench {
namespace {

constexpr std::string_view chat_target = "/v1/chat/completions";
constexpr std::string_view last_chunk = "0\r\n\r\n";
constexpr std::size_t bytes_per_token = 4;

std::string whole_reply(std::string_view body, std::string_view type = "application/json") {
  return fmt::format("HTTP/1.1 200 OK\r\nContent-Type: {}\r\nContent-Length: {}\r\n\r\n{}", type,
                     body.size(), body);
}

std::string stream_head(std::string_view type) {
  return fmt::format("HTTP/1.1 200 OK\r\nContent-Type: {}\r\nTransfer-Encoding: chunked\r\n\r\n",
                     type);
}

std::string chunk(std::string_view data) {
  return fmt::format("{:x}\r\n{}\r\n", data.size(), data);
}

std::string completion(std::string_view object, std::string_view fields) {
  return fmt::format(R"({{"id":"chatcmpl-1","object":"{}","created":1,"model":"bench",{}}})",
                     object, fields);
}

std::string event(std::string_view fields) {
  return chunk(fmt::format("data: {}\n\n", completion("chat.completion.chunk", fields)));
}

// What follows "NAME": in a JSON body, or nothing. No prompt of the benchmark holds a quote.
std::string_view value_of(std::string_view body, std::string_view name) {
  const std::string key = fmt::format("\"{}\":", name);
  const auto at = body.find(key);
  if (at == std::string_view::npos) return {};
  return body.substr(std::min(body.size(), body.find_first_not_of(' ', at + key.size())));
}

struct Chat {
  std::size_t input_tokens = 0;
  std::size_t output_tokens = 16;
  bool streamed = false;
  bool wants_usage = false;

  static Chat parse(std::string_view body) {
    Chat chat{.input_tokens = body.size() / bytes_per_token,
              .streamed = value_of(body, "stream").starts_with("true"),
              .wants_usage = value_of(body, "include_usage").starts_with("true")};
    const auto bound = value_of(body, "max_tokens");
    std::from_chars(bound.begin(), bound.end(), chat.output_tokens);
    return chat;
  }

  [[nodiscard]] std::string usage() const {
    return fmt::format(R"("usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{}}})",
                       input_tokens, output_tokens, input_tokens + output_tokens);
  }

  [[nodiscard]] std::string whole() const {
    const auto fields =
        fmt::format(R"("choices":[{{"index":0,"message":{{"role":"assistant","content":"{}"}},)"
                    R"("finish_reason":"length"}}],{})",
                    std::string(output_tokens * bytes_per_token, 'a'), usage());
    return whole_reply(completion("chat.completion", fields));
  }

  [[nodiscard]] std::string stream_end() const {
    return event(R"("choices":[{"index":0,"delta":{},"finish_reason":"length"}])") +
           (wants_usage ? event(R"("choices":[],)" + usage()) : "") + chunk("data: [DONE]\n\n") +
           std::string{last_chunk};
  }
};

// How many requests are in service, and the integral of that over time.
class Occupancy {
 public:
  void add(int requests) {
    const auto now = Clock::now();
    busy_ += (now - changed_) * open_;
    changed_ = now;
    open_ += requests;
  }

  std::string json() {
    add(0);
    return fmt::format(R"({{"open":{},"busy":{},"clock":{}}})", open_, busy_.count(),
                       Seconds{changed_.time_since_epoch()}.count());
  }

 private:
  int open_ = 0;
  Seconds busy_{};
  Clock::time_point changed_ = Clock::now();
};

struct Upstream {
  Loop& loop;
  Engine engine;
  Seconds service;
  std::string reply;
  std::string token_event =
      event(R"("choices":[{"index":0,"delta":{"content":" word"},"finish_reason":null}])");
  Occupancy occupancy;
};

class Connection final : public Socket, MessageHandler, Sequence {
 public:
  explicit Connection(Upstream& upstream) : upstream_{upstream} {}

 private:
  void on_data(std::string_view bytes) override { upgraded_ ? send(bytes) : reader_->feed(bytes); }

  void on_peer_closed() override {
    if (tokens_left_ > 0) upstream_.engine.cancel(*this);
    set_busy(false);
  }

  void on_target(std::string_view target) override {
    target_ = target;
    body_.clear();
  }

  void on_body(std::string_view bytes) override {
    if (target_ == chat_target) body_ += bytes;
  }

  void on_end(bool /*keep_alive*/) override {
    if (target_ == chat_target) return serve_chat();
    if (target_.ends_with("?watch=true")) return serve_watch();
    if (target_.ends_with("/exec")) return serve_tunnel();
    if (target_ == "/health" || target_ == "/readyz") return send(whole_reply("ok", "text/plain"));
    if (target_ == "/metrics") return send(whole_reply(upstream_.engine.metrics(), "text/plain"));
    if (target_ == "/stats") return send(whole_reply(upstream_.occupancy.json()));
    serve_bytes();
  }

  void serve_bytes() {
    if (upstream_.service == Seconds{}) return lend(upstream_.reply);
    set_busy(true);
    upstream_.loop.after(upstream_.service, [this, alive = shared_from_this()] {
      set_busy(false);
      lend(upstream_.reply);
    });
  }

  void serve_watch() {
    set_busy(true);
    send(stream_head("application/json") + chunk("{\"type\":\"ADDED\",\"object\":{}}\n"));
  }

  void serve_tunnel() {
    upgraded_ = true;
    send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n");
  }

  void serve_chat() {
    chat_ = Chat::parse(body_);
    if (!chat_.streamed) return send(chat_.whole());
    set_busy(true);
    send(stream_head("text/event-stream"));
    tokens_left_ = std::max<std::size_t>(chat_.output_tokens, 1);
    upstream_.engine.submit(*this);
  }

  bool on_token() override {
    send(upstream_.token_event);
    if (--tokens_left_ > 0) return true;
    set_busy(false);
    send(chat_.stream_end());
    return false;
  }

  void set_busy(bool busy) {
    if (busy != busy_) upstream_.occupancy.add(busy ? 1 : -1);
    busy_ = busy;
  }

  Upstream& upstream_;
  std::unique_ptr<MessageReader> reader_ = request_reader(*this);
  std::string target_;
  std::string body_;
  Chat chat_;
  std::size_t tokens_left_ = 0;
  bool busy_ = false;
  bool upgraded_ = false;
};

}  // namespace

void run_upstream(const Options& options) {
  Loop loop;
  const Engine::Shape shape{options.size("slots"), options.time("step"),
                            options.time("step_per_sequence")};
  Upstream upstream{.loop = loop,
                    .engine = {loop, shape},
                    .service = options.time("service"),
                    .reply = whole_reply(std::string(options.size("reply_bytes"), '1'))};
  loop.listen(options.number("port"),
              [&](int fd) { loop.adopt(fd, std::make_shared<Connection>(upstream)); });
  loop.run();
}

}  // namespace fairgate::bench
