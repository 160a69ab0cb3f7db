#include "gateway/http/waiting_stream.hpp"

namespace fairgate::http {

void WaitingStream::become(StreamPtr real) {
  real_ = std::move(real);
  real_->send_head(*std::exchange(head_, nullptr));
  for (; !body_.empty(); body_.consume(body_.front().size())) real_->send_data(body_.front());
  if (ended_) real_->send_end(trailers_.get());
  real_->set_timeout(timeout_);
  real_->pause(paused_);
}

void WaitingStream::send_data(std::string_view data) {
  real_ ? real_->send_data(data) : body_.append(data);
}

void WaitingStream::send_end(const Head* trailers) {
  if (real_) return real_->send_end(trailers);
  ended_ = true;
  if (trailers != nullptr) trailers_ = trailers->copy();
}

std::size_t WaitingStream::unsent() const { return real_ ? real_->unsent() : body_.size(); }

void WaitingStream::pause(bool paused) {
  paused_ = paused;
  if (real_) real_->pause(paused);
}

void WaitingStream::set_timeout(std::optional<Duration> silence) {
  timeout_ = silence;
  if (real_) real_->set_timeout(silence);
}

void WaitingStream::abort() { real_ ? real_->abort() : unlink(); }

void WaitingStream::hand_to(Handler& handler) {
  handler_ = &handler;
  if (real_) real_->hand_to(handler);
}

}  // namespace fairgate::http
