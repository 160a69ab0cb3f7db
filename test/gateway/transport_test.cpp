#include "gateway/net/transport.hpp"

#include <sys/socket.h>

#include <array>
#include <optional>

#include "test/support/catch.hpp"

namespace fairgate::net {
namespace {

using namespace std::chrono_literals;

struct Ends {
  Descriptor ours;
  Descriptor theirs;
};

Ends connected_pair() {
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  return {Descriptor{ends[0]}, Descriptor{ends[1]}};
}

struct Witness final : Transport::Handler {
  void on_bytes(std::string_view /*bytes*/) override {}
  void on_hangup() override { ended = true; }
  void on_eof() override { ended = true; }
  void on_broken(std::string_view /*cause*/) override { ended = true; }
  bool ended = false;
};

TEST_CASE("a socket that lives on in a child process sends no events to where its transport was") {
  Loop loop;
  Witness witness;
  Ends old = connected_pair();
  Ends fresh = connected_pair();
  const Descriptor inherited{dup(old.ours.get())};

  std::optional<Transport> place;
  place.emplace(loop, witness, std::move(old.ours), nullptr, 1min);
  if (GENERATE(true, false)) place->close();
  place.emplace(loop, witness, std::move(fresh.ours), nullptr, 1min);
  old.theirs.close();

  loop.stop();
  loop.run();
  CHECK_FALSE(witness.ended);
}

}  // namespace
}  // namespace fairgate::net
