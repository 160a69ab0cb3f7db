#include "gateway/demo/stand_ins.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <array>

#include "gateway/http/responder.hpp"
#include "gateway/listener.hpp"
#include "gateway/net/loop_thread.hpp"
#include "gateway/policy/policy.hpp"

namespace fairgate::demo {
namespace {

using namespace std::chrono_literals;
using Json = nlohmann::ordered_json;

constexpr std::string_view json_type = "application/json";

std::string line_of(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

// A reply that takes its time.
class SlowCall : public http::Responder {
 protected:
  SlowCall(net::Loop& loop, http::StreamPtr stream)
      : Responder{loop, std::move(stream), 32 * config::mebibyte},
        timer_{loop, [this] { go_on(); }} {}

  void go_on_after(Duration delay) { timer_.expire_after(delay); }
  virtual void go_on() = 0;

 private:
  void on_abandoned() final { timer_.cancel(); }

  net::Timer timer_;
};

class ApiserverCall final : public SlowCall {
 public:
  ApiserverCall(net::Loop& loop, http::StreamPtr stream) : SlowCall{loop, std::move(stream)} {}

 private:
  void respond(http::Head& request, std::string_view /*body*/) override {
    policy::Call call;
    const bool readable = policy::read_request_line(request.method, request.target, call) &&
                          !policy::kubernetes_protocol()->read_head(call);
    if (!readable || !call.request.is_resource) {
      return answer(200, json_type, line_of({{"gitVersion", "v1.34.0-stand-in"}}));
    }
    name_ = call.request.name.empty() ? "web" : call.request.name;
    watching_ = call.request.verb == "watch";
    if (watching_) {
      begin(200, json_type);
      go_on();
    } else if (call.request.verb == "list") {
      go_on_after(500ms);
    } else {
      answer(200, json_type, line_of(pod()));
    }
  }

  void go_on() override {
    if (!watching_)
      return answer(200, json_type, line_of({{"kind", "PodList"}, {"items", {pod()}}}));
    send(line_of({{"type", "MODIFIED"}, {"object", pod()}}));
    go_on_after(1s);
  }

  [[nodiscard]] Json pod() const { return {{"kind", "Pod"}, {"metadata", {{"name", name_}}}}; }

  std::string name_;
  bool watching_ = false;
};

class ModelCall final : public SlowCall {
 public:
  ModelCall(net::Loop& loop, http::StreamPtr stream) : SlowCall{loop, std::move(stream)} {}

 private:
  static constexpr auto words =
      std::to_array<std::string_view>({"Everyone", " gets", " a", " fair", " turn", "."});
  static constexpr Duration word_time = 80ms;

  void respond(http::Head& request, std::string_view body) override {
    if (request.method != "POST") {
      const Json model = {{"id", "demo"}, {"object", "model"}};
      return answer(200, json_type, line_of({{"object", "list"}, {"data", {model}}}));
    }
    const auto asked = nlohmann::json::parse(body, nullptr, false);
    streaming_ = asked.contains("stream") && asked["stream"] == true;
    wants_usage_ = asked.contains("stream_options");
    prompt_tokens_ = body.size() / 4;
    if (streaming_) begin(200, "text/event-stream");
    go_on_after(word_time);
  }

  void go_on() override {
    const std::string_view word = words[said_++];
    const bool last = said_ == words.size();
    text_ += word;
    if (streaming_) send_event(chunk({choice("delta", word, last)}));
    if (!last) return go_on_after(word_time);

    Json closing = streaming_ ? chunk(Json::array())
                              : Json{{"object", "chat.completion"},
                                     {"choices", {choice("message", text_, true)}}};
    closing["usage"] = {{"prompt_tokens", prompt_tokens_},
                        {"completion_tokens", said_},
                        {"total_tokens", prompt_tokens_ + said_}};
    if (!streaming_) return answer(200, json_type, line_of(closing));
    if (wants_usage_) send_event(closing);
    send("data: [DONE]\n\n");
    finish();
  }

  static Json choice(const char* key, std::string_view text, bool last) {
    return {{"index", 0},
            {key, {{"role", "assistant"}, {"content", text}}},
            {"finish_reason", last ? Json("stop") : Json()}};
  }
  static Json chunk(const std::vector<Json>& choices) {
    return {{"object", "chat.completion.chunk"}, {"choices", choices}};
  }
  void send_event(const Json& event) { send("data: " + line_of(event) + "\n"); }

  std::string text_;
  std::size_t said_ = 0;
  std::size_t prompt_tokens_ = 0;
  bool streaming_ = false;
  bool wants_usage_ = false;
};

template <class Call>
class StandIn final : http::Service {
 public:
  explicit StandIn(net::Loop& loop)
      : loop_{loop},
        listener_{{.address = {"127.0.0.1", 0}}, loop, [this](http::Accepted accepted) {
                    new http::Http1Server{loop_, *this, std::move(accepted), {}};
                  }} {}

  [[nodiscard]] std::string url() const { return listener_.url(); }

 private:
  http::Stream::Handler& serve(http::StreamPtr stream, const http::Peer& /*peer*/) override {
    return *new Call{loop_, std::move(stream)};
  }

  net::Loop& loop_;
  gateway::Listener listener_;
};

}  // namespace

struct StandIns::Parts {
  net::Loop loop;
  StandIn<ApiserverCall> apiserver{loop};
  StandIn<ModelCall> model{loop};
  net::LoopThread thread{loop, "stand-ins"};
};

StandIns::StandIns() : parts_{std::make_unique<Parts>()} {}
StandIns::~StandIns() = default;

std::string StandIns::apiserver_url() const { return parts_->apiserver.url(); }
std::string StandIns::model_url() const { return parts_->model.url(); }

}  // namespace fairgate::demo
