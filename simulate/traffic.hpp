// What a simulation is fed: requests in order of arrival, from logs or from a workload file.
// Virtual time counts from the Unix epoch, so that a quota's day is the log's own.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "apf/request.hpp"
#include "apf/units.hpp"
#include "gateway/policy/identity.hpp"
#include "gateway/policy/tokens.hpp"

namespace fairgate::simulate {

// What serving a request takes of the upstream.
struct Work {
  Duration time{};
  std::uint64_t reply_bytes = 0;
  policy::Tokens tokens;
};

struct Request final : apf::Headers {
  policy::Identity caller;
  std::string address = "127.0.0.1";
  std::string method;
  std::string target;
  std::string host;
  std::string backend;  // Our access log has this in place of the host.
  std::string model;
  std::vector<apf::HeaderMatch> headers;
  std::optional<std::int64_t> max_tokens;  // The bound that it names for its output.

  std::optional<Work> work;  // Absent if a log shows it refused.
  // If not 0, `work` lasts until the reply begins, and the reply until an Event closes this stream.
  std::uint64_t stream = 0;
  Instant repeats_until;  // Before then, its caller sends it again whenever it has ended.

  [[nodiscard]] std::optional<std::string_view> find(std::string_view name) const override {
    for (const apf::HeaderMatch& header : headers) {
      if (header.name == name) return header.value;
    }
    return std::nullopt;
  }
};

struct Event {
  Instant time;
  std::shared_ptr<const Request> request;  // It arrives; or, if this is null,
  std::uint64_t closed_stream = 0;         // this stream ends.
};

class Source {
 public:
  virtual ~Source() = default;
  // Time never steps back from one event to the next.
  [[nodiscard]] virtual std::optional<Event> next() = 0;
  // From 0 to 1, if it can be known.
  [[nodiscard]] virtual std::optional<double> progress() const = 0;
};

}  // namespace fairgate::simulate
