// Passes bytes both ways between two streams that have switched protocols.
//
// Each side is read only as fast as the other takes its bytes. When one side ends, the other gets
// all that was read and then the end, and may go on sending while it is never silent for
// `patience`.
#pragma once

#include <array>
#include <functional>

#include "gateway/http/stream.hpp"
#include "gateway/net/loop.hpp"

namespace fairgate::http {

class Tunnel {
 public:
  // Becomes the handler of both streams. `over` must let go of them, and not destroy the tunnel.
  Tunnel(net::Loop& loop, Stream& client, Stream& server, Duration patience,
         std::function<void()> over);
  Tunnel(const Tunnel&) = delete;

  [[nodiscard]] std::uint64_t bytes_from_server() const { return server_.received; }

 private:
  struct Side final : Stream::Handler {
    Side(Tunnel& owner, Stream& own, Side& opposite);

    void on_head(HeadPtr /*head*/) override {}
    void on_data(std::string_view data) override;
    void on_end(HeadPtr trailers) override;
    void on_drained() override;
    void on_hangup() override { tunnel.begin_closing(); }
    void on_fault(const Fault& fault) override;
    [[nodiscard]] bool is_done() const;

    Tunnel& tunnel;
    Stream& stream;
    Side& other;
    std::uint64_t received = 0;
    bool ended = false;
    bool broken = false;
  };

  void begin_closing();
  void note_progress();

  Side client_;
  Side server_;
  Duration patience_;
  std::function<void()> over_;
  net::Timer timer_;
  bool closing_ = false;
};

}  // namespace fairgate::http
