// Finds the token counts, and the amount of generated text, in the JSON of a reply. It takes the
// bytes in pieces of any size and keeps none of them, so a reply may be of any length.
//
// It follows the nesting, so that a count inside generated text or a tool call is never believed.
// It checks no grammar: what an engine sends is passed on, whatever it is.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace fairgate::policy {

// What a value in a reply is, going by the names of the members that lead to it.
enum class Meaning : std::uint8_t {
  // Numbers.
  input,
  cached_input,  // A part of the input.
  cache_read,    // These two are on top of the input.
  cache_written,
  output,
  total,
  sequence,  // The index of the one that the counts are about.
  // Generated text, if it is a string.
  text,
  delta,
  message,
  response,
  whole_text,  // A stream repeats earlier text here.
  // Containers.
  root,
  choice,
  usage,
  usage_details,
  counts,
  timings,
  nothing,
};

// What one top-level object says.
struct Report {
  static constexpr auto numbers = static_cast<std::size_t>(Meaning::text);

  std::array<std::int32_t, numbers> values{-1, -1, -1, -1, -1, -1, -1};
  std::int64_t text_bytes = 0;
  std::int64_t later_text_bytes = 0;  // The part of the text that follows the first choice.
  std::int64_t choices = 0;
  bool of_one_sequence = false;  // llama.cpp, known by its timings, never adds sequences up.

  [[nodiscard]] std::optional<std::int64_t> operator[](Meaning number) const {
    const std::int64_t value = values[static_cast<std::size_t>(number)];
    return value < 0 ? std::nullopt : std::optional{value};
  }
  [[nodiscard]] bool has_counts() const;
};

class UsageScanner {
 public:
  explicit UsageScanner(bool streamed) : streamed_{streamed} {}

  // Takes bytes off the front of `rest`, up to the end of the next top-level object, and returns
  // what that says. The objects of a top-level list count as such, and are numbered.
  [[nodiscard]] const Report* scan(std::string_view& rest);
  // Forgets an unfinished value.
  void restart();

 private:
  enum class State : std::uint8_t { between, name, string, number };
  struct Level {
    Meaning meaning = Meaning::nothing;
    bool is_list = false;
  };

  void scan_string(std::string_view& rest);
  void scan_number(std::string_view& rest);
  void open(bool is_list);
  [[nodiscard]] bool close();
  void expect_item();
  [[nodiscard]] Level level() const { return depth_ < levels_.size() ? levels_[depth_] : Level{}; }

  Report report_;
  std::array<Level, 10> levels_{};  // What lies deeper means nothing.
  std::array<char, 28> name_{};     // The part so far of a name that is split.
  std::uint32_t name_size_ = 0;
  std::uint32_t depth_ = 0;
  std::int32_t items_ = -1;  // Of a top-level list.
  Meaning next_ = Meaning::nothing;
  State state_ = State::between;
  bool expects_name_ = false;
  bool escaped_ = false;
  bool streamed_;
};

}  // namespace fairgate::policy
