// One request and its reply on a connection of any HTTP version, seen from either side: towards a
// client it delivers the request and sends the reply, and towards a server the other way round.
//
// No call on a Stream calls its handler back. Sending never blocks and never fails: the sender
// watches `unsent` and pauses its own source. Letting go of the StreamPtr is the one way out. If
// both directions had ended, the connection goes on; otherwise the peer sees a failure.
//
// After a 101 reply both directions begin again, as bare data and an end each.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "apf/units.hpp"
#include "config/address.hpp"
#include "gateway/http/head.hpp"
#include "gateway/net/tls.hpp"

namespace fairgate::http {

// Why nothing more will arrive on a stream.
struct Fault {
  enum class Kind {
    closed,          // The connection ended or broke.
    unprocessed,     // Likewise, and the server provably saw nothing of the request.
    unreachable,     // Likewise, and no connection could be made.
    timed_out,       // The peer was silent for too long.
    malformed,       // The peer does not speak valid HTTP.
    head_too_large,  // Its head or trailers are past their bounds.
    unsupported,     // It is valid HTTP that a gateway does not serve.
  };
  Kind kind = Kind::closed;
  std::string_view detail;  // Static text.
};

class Stream {
 public:
  class Handler {
   public:
    virtual void on_head_coming() {}         // A hint, in time to load what `on_head` will need.
    virtual void on_head(HeadPtr head) = 0;  // Interim replies come before the final one.
    virtual void on_data(std::string_view data) = 0;
    virtual void on_end(HeadPtr trailers) = 0;  // Follows every final head. May be null.
    virtual void on_drained() = 0;              // `unsent` has fallen to 0.
    // The client has stopped sending and may have left; if so, a fault follows shortly.
    virtual void on_hangup() {}
    // Towards a client that is still there, a reply can be sent even now.
    virtual void on_fault(const Fault& fault) = 0;

   protected:
    ~Handler() = default;
  };

  virtual void send_head(const Head& head) = 0;
  virtual void send_data(std::string_view data) = 0;
  virtual void send_end(const Head* trailers) = 0;
  [[nodiscard]] virtual std::size_t unsent() const = 0;

  // Stops or resumes reading. What is on its way, at most 256 KiB, is still delivered.
  virtual void pause(bool paused) = 0;
  // How long the peer may be silent while its message is unfinished and we read. None: for ever.
  virtual void set_timeout(std::optional<Duration> silence) = 0;
  // Drops what is unsent, which letting go would still deliver.
  virtual void abort() = 0;
  virtual void hand_to(Handler& handler) = 0;

  struct Release {
    void operator()(Stream* stream) const { stream->release(); }
  };

 protected:
  ~Stream() = default;
  virtual void release() = 0;
};

using StreamPtr = std::unique_ptr<Stream, Stream::Release>;

// The other end of a client's connection.
struct Peer {
  config::Address address;
  std::string address_text;
  std::unique_ptr<net::CertifiedName> certificate;  // Null unless it proved one.
};

// What answers the requests that arrive on a listener.
class Service {
 public:
  // Takes a new stream, and returns who handles it. `peer` lives as long as the stream.
  virtual Stream::Handler& serve(StreamPtr stream, const Peer& peer) = 0;

 protected:
  ~Service() = default;
};

}  // namespace fairgate::http
