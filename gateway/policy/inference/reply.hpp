// Counts the tokens of one reply as it passes: as the engine reports them, and where it has not
// yet, by the text seen. A stream is passed on in whole events, so that the gateway can take out
// one or add one of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gateway/policy/inference/request.hpp"
#include "gateway/policy/inference/usage.hpp"
#include "gateway/policy/tokens.hpp"

namespace fairgate::policy {

// The start of an event waits for its end, up to this size. A longer one is passed on as it comes.
inline constexpr std::size_t max_held_event_bytes = std::size_t{16} * 1024;

// The counts of a reply, from the reports in it. A report's counts are running totals.
class Tally {
 public:
  Tally(std::int64_t estimated_input, const Prepared& request);

  void add(const Report& report);
  [[nodiscard]] Tokens tokens() const;
  [[nodiscard]] bool knows_input() const { return whole_.input >= 0; }

 private:
  struct Counts {
    std::int64_t input = -1;
    std::int64_t output = 0;
  };
  void add_first_choice(const Report& report);
  void add_sequence(std::int64_t index, const Report& report);

  std::int64_t estimated_input_;
  std::int64_t most_output_;
  std::int32_t samples_;
  std::int32_t sequences_;
  Counts whole_;
  Counts summed_{.input = 0};
  std::vector<Counts> by_sequence_;  // Empty unless several are reported one by one.
  std::int64_t cached_ = 0;
  std::int64_t cache_read_ = 0;
  std::int64_t cache_written_ = 0;
  // The text since the output was last reported.
  std::int64_t pieces_ = 0;
  std::int64_t text_bytes_ = 0;
};

class ReplyMeter {
 public:
  enum class Format : std::uint8_t { opaque, json, lines, events };

  // `fields` are the reply's.
  ReplyMeter(const apf::Headers& fields, const TokenDemand& demand, const Prepared& request);

  // Returns what the client gets now, which lies in `data` or in `spare`.
  [[nodiscard]] std::string_view pass(std::string_view data, std::string& spare);
  [[nodiscard]] std::string_view held() const { return held_; }  // For when the reply ends.

  [[nodiscard]] const Tally& tally() const { return tally_; }
  [[nodiscard]] bool is_stream() const { return format_ >= Format::lines; }
  [[nodiscard]] std::int64_t text_events() const { return text_events_; }
  // Whether the last event had text, so that more may be on its way.
  [[nodiscard]] bool is_generating() const { return generating_; }

  // The error as the stream's next event. Empty if no event can come here.
  [[nodiscard]] std::string error_event(Dialect dialect, const Refusal& refusal) const;

 private:
  void scan(std::string_view text);
  [[nodiscard]] bool take_event(std::string_view& rest);
  [[nodiscard]] bool take_line(std::string_view& rest);

  Format format_;
  UsageScanner scanner_;
  Tally tally_;
  std::string held_;
  std::int64_t text_events_ = 0;
  bool hides_usage_;
  bool generating_ = false;
  bool hide_ = false;      // The event being read, or else the last one, is the usage chunk.
  bool overlong_ = false;  // The client has a part of the event being read.
  bool in_event_ = false;
  bool in_line_ = false;
  bool in_comment_ = false;
  bool after_cr_ = false;
};

}  // namespace fairgate::policy
