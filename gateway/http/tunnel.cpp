#include "gateway/http/tunnel.hpp"

namespace fairgate::http {
namespace {

constexpr std::size_t buffer_bytes = std::size_t{64} * 1024;

}  // namespace

Tunnel::Tunnel(net::Loop& loop, Stream& client, Stream& server, Duration patience,
               std::function<void()> over)
    : client_{*this, client, server_},
      server_{*this, server, client_},
      patience_{patience},
      over_{std::move(over)},
      timer_{loop, [this] { over_(); }} {}

Tunnel::Side::Side(Tunnel& owner, Stream& own, Side& opposite)
    : tunnel{owner}, stream{own}, other{opposite} {
  stream.hand_to(*this);
  stream.set_timeout(std::nullopt);
  stream.pause(false);
}

void Tunnel::Side::on_data(std::string_view data) {
  received += data.size();
  other.stream.send_data(data);
  if (other.stream.unsent() > buffer_bytes) stream.pause(true);
  tunnel.note_progress();
}

void Tunnel::Side::on_drained() {
  other.stream.pause(false);
  tunnel.note_progress();
}

void Tunnel::Side::on_end(HeadPtr /*trailers*/) {
  if (!std::exchange(ended, true)) other.stream.send_end(nullptr);
  tunnel.begin_closing();
}

void Tunnel::Side::on_fault(const Fault& /*fault*/) {
  broken = true;
  on_end(nullptr);
}

// Nothing that it sends can still be passed on, and it has been given all that was meant for it.
bool Tunnel::Side::is_done() const { return (ended || other.broken) && stream.unsent() == 0; }

void Tunnel::begin_closing() {
  closing_ = true;
  note_progress();
}

void Tunnel::note_progress() {
  if (!closing_) return;
  timer_.expire_after(client_.is_done() && server_.is_done() ? Duration::zero() : patience_);
}

}  // namespace fairgate::http
