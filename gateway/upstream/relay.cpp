#include "gateway/upstream/relay.hpp"

#include "gateway/policy/probing.hpp"

namespace fairgate::upstream {
namespace {

using Kind = http::Fault::Kind;

constexpr std::size_t spare_attempts = 3;  // Beyond one for each server.
constexpr std::size_t max_notice_bytes = 512;
// A body is handed over as the server takes it, so that it is not held twice.
constexpr std::size_t slice_bytes = std::size_t{256} * 1024;

}  // namespace

void Relay::attempt(bool repeat) {
  cancel();
  lease_.emplace(order_.fleet, order_.wish, repeat);
  if (!*lease_) return order_.listener.on_reply_fault({Kind::unreachable, "it has no address"});

  // When one idle connection turns out to be dead, its neighbours are likely to be too.
  const auto reuse = attempts_++ == 0 ? Pool::Reuse::allowed : Pool::Reuse::never;
  const Endpoint& endpoint = lease_->endpoint();
  stream_ = order_.pool.open(endpoint, *this, order_.timeouts, reuse, order_.sharing);

  // A TLS server may refuse a Host other than the name that its certificate was asked for.
  http::Head& request = order_.request;
  const std::string_view authority = request.authority;
  if (endpoint.tls || authority.empty()) request.authority = endpoint.authority;
  stream_->send_head(request);
  request.authority = authority;
  stream_->set_timeout(order_.head_timeout);

  body_sent_ = 0;
  request_ended_ = false;
  send_body();
}

void Relay::send_body() {
  if (!stream_ || request_ended_) return;
  const std::string_view body = order_.body.bytes;
  while (body_sent_ < body.size() && stream_->unsent() < slice_bytes) {
    const std::string_view slice = body.substr(body_sent_, slice_bytes);
    stream_->send_data(slice);
    body_sent_ += slice.size();
  }
  if (order_.body.complete && body_sent_ == body.size()) {
    request_ended_ = true;
    stream_->send_end(nullptr);
  }
}

void Relay::on_drained() {
  drop_sent_body();
  send_body();
}

// A whole body is kept until a reply begins, in case it has to go to another server.
void Relay::drop_sent_body() {
  RequestBody& body = order_.body;
  if (body_sent_ == 0 || body_sent_ < body.bytes.size()) return;
  if (body.complete && body.whole && !answered_) return;
  std::string{}.swap(body.bytes);
  body.whole = false;
  body_sent_ = 0;
  order_.listener.on_body_sent();
}

void Relay::on_head(http::HeadPtr head) {
  lease_->report_answer();
  if (!may_be_notice(*head)) return pass_head(std::move(head));
  notice_ = std::make_unique<Notice>(std::move(head));
}

// A reply that flow control has stamped comes from further in, such as an aggregated server.
bool Relay::may_be_notice(const http::Head& head) const {
  return policy::may_be_stopping_notice(head.status) && order_.from_apiserver &&
         head.content_length.value_or(SIZE_MAX) <= max_notice_bytes &&
         head.find(http::Name::flow_schema_uid) == nullptr && order_.fleet.size() > 1;
}

void Relay::pass_head(http::HeadPtr head) {
  answered_ = true;
  if (!head->is_interim()) stream_->set_timeout(order_.body_timeout);
  // The listener may correct a request that was refused, and send it again.
  if (head->status < 400) drop_sent_body();
  order_.listener.on_reply_head(std::move(head));
}

void Relay::on_data(std::string_view data) {
  if (!notice_) return order_.listener.on_reply_data(data);
  notice_->body += data;
}

// False if the listener has cancelled meanwhile.
bool Relay::pass_notice() {
  const std::unique_ptr notice = std::move(notice_);
  pass_head(std::move(notice->head));
  if (stream_ && !notice->body.empty()) order_.listener.on_reply_data(notice->body);
  return stream_ != nullptr;
}

void Relay::on_end(http::HeadPtr trailers) {
  if (notice_ && policy::is_stopping_notice(notice_->body)) {
    lease_->report_failure(policy::Health::unready, "it is shutting down",
                           order_.pool.loop().now());
    if (may_try_again()) return attempt(false);
  }
  if (notice_ && !pass_notice()) return;
  cancel();
  order_.listener.on_reply_end(std::move(trailers));
}

void Relay::on_fault(const http::Fault& fault) {
  if (fault.kind == Kind::unreachable) {
    lease_->report_failure(policy::Health::unreachable, fault.detail, order_.pool.loop().now());
  }
  if (may_try_again()) {
    if (fault.kind == Kind::unreachable || fault.kind == Kind::unprocessed) return attempt(false);
    if (fault.kind == Kind::closed && order_.repeatable && !std::exchange(repeated_, true) &&
        order_.fleet.may_repeat()) {
      return attempt(true);
    }
  }
  cancel();
  order_.listener.on_reply_fault(fault);
}

bool Relay::may_try_again() const {
  return !answered_ && order_.body.whole && attempts_ < order_.fleet.size() + spare_attempts;
}

void Relay::pause(bool paused) {
  if (stream_) stream_->pause(paused);
}

void Relay::cancel() {
  notice_.reset();
  stream_.reset();
  lease_.reset();
}

}  // namespace fairgate::upstream
