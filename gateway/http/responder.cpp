#include "gateway/http/responder.hpp"

namespace fairgate::http {

Responder::Responder(net::Loop& loop, StreamPtr stream, std::size_t max_body_bytes)
    : Resident{loop}, stream_{std::move(stream)}, max_body_bytes_{max_body_bytes} {}

void Responder::on_head(HeadPtr head) {
  request_ = std::move(head);
  if (screen(*request_) && request_->expects_continue) {
    Head go_on;
    go_on.status = 100;
    stream_->send_head(go_on);
  }
}

void Responder::pass_to(Service& service, const Peer& peer) {
  Stream& stream = *stream_;
  Handler& next = service.serve(std::move(stream_), peer);
  stream.hand_to(next);
  dispose();
  next.on_head(std::move(request_));
}

void Responder::on_data(std::string_view data) {
  if (body_.size() + data.size() > max_body_bytes_) {
    return answer(413, "text/plain", "The request's body is too large.\n");
  }
  body_ += data;
}

void Responder::on_fault(const Fault& fault) {
  on_abandoned();
  if (fault.kind != Fault::Kind::closed) {
    return answer(400, "text/plain", std::string{fault.detail} + "\n");
  }
  stream_.reset();
  dispose();
}

void Responder::send_head(int status, std::string_view content_type,
                          std::optional<std::uint64_t> length, std::span<const Field> fields) {
  Head reply;
  reply.status = status;
  reply.has_body = true;
  reply.content_length = length;
  reply.add("Content-Type", content_type);
  reply.add("X-Content-Type-Options", "nosniff");
  reply.fields.insert(reply.fields.end(), fields.begin(), fields.end());
  stream_->send_head(reply);
}

void Responder::answer(int status, std::string_view content_type, std::string_view body,
                       std::span<const Field> fields) {
  send_head(status, content_type, body.size(), fields);
  send(body);
  finish();
}

void Responder::begin(int status, std::string_view content_type) {
  send_head(status, content_type, std::nullopt);
}

void Responder::finish() {
  stream_->send_end(nullptr);
  stream_.reset();
  dispose();
}

}  // namespace fairgate::http
