// Copies bytes between each client and an upstream connection of its own, and understands none of
// them. One read and one write each way is the least that a proxy on epoll can spend.

#include "test/bench/tool/commands.hpp"

namespace fairgate::bench {
namespace {

struct End final : Socket {
  std::shared_ptr<End> other;  // A cycle, which the first end to close breaks.

  void on_data(std::string_view bytes) override {
    other->send(bytes);
    set_reading(!other->has_unsent());
  }
  void on_drained() override { other->set_reading(true); }
  void on_peer_closed() override {
    other->close();
    other.reset();
  }
};

}  // namespace

void run_relay(const Options& options) {
  Loop loop;
  loop.listen(options.number("port"), [&loop, upstream = options.number("upstream")](int fd) {
    const auto client = std::make_shared<End>();
    client->other = std::make_shared<End>();
    client->other->other = client;
    loop.adopt(fd, client);
    loop.connect(upstream, client->other);
  });
  loop.run();
}

}  // namespace fairgate::bench
