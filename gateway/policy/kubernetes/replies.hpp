// What is read out of an apiserver's replies as they pass, a piece at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "apf/request.hpp"

namespace fairgate::policy {

// The uncompressed size of a body. A gzip stream states it in its last four bytes (RFC 1952).
class BodySize {
 public:
  explicit BodySize(bool gzipped) : gzipped_{gzipped} {}
  void add(std::string_view data);
  [[nodiscard]] std::uint64_t bytes(bool whole) const;

 private:
  std::uint64_t passed_ = 0;
  std::uint32_t last_four_ = 0;
  bool gzipped_;
};

// Finds where a watch's events end: at line ends in JSON, and by their lengths in protobuf.
class EventFraming {
 public:
  explicit EventFraming(const apf::Headers& reply);
  [[nodiscard]] bool is_readable() const { return kind_ != Kind::opaque; }
  // The length of `data` up to the last end of an event in it. All of it, if it is not readable.
  [[nodiscard]] std::size_t feed(std::string_view data);

 private:
  enum class Kind : std::uint8_t { opaque, lines, lengths };
  Kind kind_ = Kind::opaque;
  std::uint8_t length_bytes_ = 0;  // Of the current event, read so far.
  std::uint32_t left_ = 0;
};

// Whether these whole events include the bookmark that ends a replay.
[[nodiscard]] bool ends_replay(std::string_view events);

// Which of the apiserver's own layers turned a request down.
enum class Refuser : std::uint8_t { throttle, quota, admission };
inline constexpr std::array<std::string_view, 3> refuser_names{"throttle", "quota", "admission"};

// `status_text` is the start of the body, a Status in JSON or protobuf.
[[nodiscard]] std::optional<Refuser> refuser_of(const apf::Request& request, int status,
                                                std::string_view status_text);

}  // namespace fairgate::policy
