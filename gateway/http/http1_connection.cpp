#include "gateway/http/http1_connection.hpp"

#include <fmt/compile.h>

#include "gateway/policy/concat.hpp"

namespace fairgate::http {
namespace {

using Text = fmt::basic_memory_buffer<char, 2048>;

// The fields and the blank line after them.
void append_fields(Text& out, const Head* head) {
  if (head != nullptr) {
    for (const Field& field : head->fields) put(out, field.name, ": ", field.value, "\r\n");
  }
  put(out, "\r\n");
}

}  // namespace

Http1Connection::Http1Connection(net::Loop& loop, Reads reads)
    : Resident{loop, Role::connection}, reader_{reads}, timer_{loop, [this] { on_timer(); }} {}

void Http1Connection::write_head(std::initializer_list<std::string_view> start, const Head& head,
                                 Framing framing) {
  Text text;
  for (const std::string_view piece : start) put(text, piece);
  if (!head.upgrade.empty()) put(text, "Connection: Upgrade\r\nUpgrade: ", head.upgrade, "\r\n");
  if (framing == Framing::chunked) {
    put(text, "Transfer-Encoding: chunked\r\n");
  } else if (const auto stated = head.stated_length()) {
    put(text, "Content-Length: ", *stated, "\r\n");
  }
  append_fields(text, &head);
  transport_->send({text.data(), text.size()});
  framing_ = framing;
  if (!head.is_interim()) sent_ = Progress::body;
}

void Http1Connection::switch_protocols() {
  reader_.switch_protocols();
  framing_ = Framing::until_close;
  sent_ = received_ = Progress::body;
}

void Http1Connection::send_data(std::string_view data) {
  if (data.empty() || framing_ == Framing::none) return;
  if (framing_ == Framing::chunked) {
    std::array<char, 20> line{};
    transport_->send(
        {line.data(), fmt::format_to(line.data(), FMT_COMPILE("{:x}\r\n"), data.size())});
  }
  transport_->send(data);
  if (framing_ == Framing::chunked) transport_->send("\r\n");
  restart_timeout();
}

void Http1Connection::send_end(const Head* trailers) {
  sent_ = Progress::ended;
  if (reader_.has_switched()) transport_->finish_sending();
  if (framing_ != Framing::chunked) return;
  Text text;
  put(text, "0\r\n");
  append_fields(text, trailers);
  transport_->send({text.data(), text.size()});
}

void Http1Connection::pause(bool paused) {
  if (std::exchange(paused_, paused) == paused) return;
  transport_->pause(paused);
  restart_timeout();
}

void Http1Connection::set_timeout(std::optional<Duration> silence) {
  timeout_ = silence;
  restart_timeout();
}

void Http1Connection::await_peer() {
  if (timeout_ && !paused_ && received_ != Progress::ended) {
    timer_.expire_after(*timeout_);
  } else {
    timer_.cancel();
  }
}

void Http1Connection::consume(std::string_view bytes) {
  const bool buffered = !unread_.empty();
  if (buffered) bytes = unread_.append(bytes);
  for (bool progress = true; progress && transport_->is_open() && wants_input();) {
    switch (reader_.read(bytes)) {
      case Http1Reader::Found::head:
        received_head(reader_.take_head());
        break;
      case Http1Reader::Found::data:
        if (handler_ != nullptr) handler_->on_data(reader_.data());
        break;
      case Http1Reader::Found::end:
        received_ = Progress::ended;
        received_end(reader_.take_head(), !bytes.empty());
        break;
      case Http1Reader::Found::fault:
        received_fault(reader_.fault());
        [[fallthrough]];
      case Http1Reader::Found::nothing:
        progress = false;
    }
  }
  // A chunk's CRLF is left over until the next chunk comes, and must not keep a large buffer.
  if (!buffered || bytes.size() <= unread_.size() / 2) {
    if (buffered || !bytes.empty()) std::string{bytes}.swap(unread_);
  } else {
    unread_.erase(0, unread_.size() - bytes.size());
  }
}

void Http1Connection::on_drained() {
  if (handler_ != nullptr) handler_->on_drained();
}

// The object stays until its stream is let go of.
void Http1Connection::close() {
  transport_->close();
  timer_.cancel();
  timeout_.reset();
  if (handler_ == nullptr) dispose();
}

}  // namespace fairgate::http
