#include "gateway/upstream/fetch.hpp"

namespace fairgate::upstream {
namespace {

class Fetch final : public net::Resident, http::Stream::Handler {
 public:
  Fetch(Pool& pool, const Endpoint& endpoint, const config::Timeouts& timeouts,
        const FetchRequest& request, std::function<void(Fetched)> done)
      : Resident{pool.loop()},
        done_{std::move(done)},
        max_reply_bytes_{request.max_reply_bytes},
        timer_{loop(), [this] { fail("no answer in time"); }},
        stream_{pool.open(endpoint, *this, timeouts, Pool::Reuse::allowed)} {
    http::Head head;
    head.method = request.method;
    head.target = request.target;
    head.authority = endpoint.authority;
    for (const auto& [name, value] : request.fields) head.add(name, value);
    head.has_body = !request.body.empty();
    if (head.has_body) head.content_length = request.body.size();
    stream_->send_head(head);
    stream_->send_data(request.body);
    stream_->send_end(nullptr);
    stream_->set_timeout(std::nullopt);
    timer_.expire_after(request.timeout);
  }

 private:
  void on_head(http::HeadPtr head) override { result_.head = std::move(head); }
  void on_data(std::string_view data) override {
    if (result_.body.size() + data.size() > max_reply_bytes_) return fail("the reply is too large");
    result_.body += data;
  }
  void on_end(http::HeadPtr /*trailers*/) override { finish(); }
  void on_drained() override {}
  void on_fault(const http::Fault& fault) override { fail(fault.detail); }

  void fail(std::string_view why) {
    result_ = {.failure = std::string{why}};
    finish();
  }

  void finish() {
    timer_.cancel();
    stream_.reset();
    dispose();
    done_(std::move(result_));
  }

  std::function<void(Fetched)> done_;
  std::size_t max_reply_bytes_;
  Fetched result_;
  net::Timer timer_;
  http::StreamPtr stream_;
};

}  // namespace

void fetch(Pool& pool, const Endpoint& endpoint, const config::Timeouts& timeouts,
           const FetchRequest& request, std::function<void(Fetched)> done) {
  new Fetch{pool, endpoint, timeouts, request, std::move(done)};
}

}  // namespace fairgate::upstream
