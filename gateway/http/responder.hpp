// Answers a request in the process itself, once all of it has arrived. It owns itself.
#pragma once

#include <span>
#include <string>

#include "gateway/http/stream.hpp"
#include "gateway/net/loop.hpp"

namespace fairgate::http {

class Responder : public net::Resident, public Stream::Handler {
 protected:
  Responder(net::Loop& loop, StreamPtr stream, std::size_t max_body_bytes);

  // Sees the head before any body is read. False if it has answered, or called `pass_to`.
  virtual bool screen(Head& /*request*/) { return true; }
  void pass_to(Service& service, const Peer& peer);

  // Must lead to `answer` or `finish`, now or later, unless `on_abandoned` comes first.
  virtual void respond(Head& request, std::string_view body) = 0;
  virtual void on_abandoned() {}

  void answer(int status, std::string_view content_type, std::string_view body,
              std::span<const Field> fields = {});

  // A reply in pieces.
  void begin(int status, std::string_view content_type);
  void send(std::string_view data) { stream_->send_data(data); }
  [[nodiscard]] std::size_t unsent() const { return stream_->unsent(); }
  void finish();

 private:
  void on_head(HeadPtr head) final;
  void on_data(std::string_view data) final;
  void on_end(HeadPtr /*trailers*/) final { respond(*request_, body_); }
  void on_drained() final {}
  void on_fault(const Fault& fault) final;

  void send_head(int status, std::string_view content_type, std::optional<std::uint64_t> length,
                 std::span<const Field> fields = {});

  StreamPtr stream_;
  std::size_t max_body_bytes_;
  HeadPtr request_;
  std::string body_;
};

}  // namespace fairgate::http
