// Logs as a Source. Their lines are written when a request ends, so they are put back in order of
// arrival, within a window that is bounded in time and in bytes.
#pragma once

#include <boost/unordered/unordered_flat_set.hpp>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "simulate/entry.hpp"
#include "simulate/lines.hpp"

namespace fairgate::simulate {

// What there is to say about the logs.
struct Reading {
  struct BadLine {
    std::string file;
    std::uint64_t line = 0;
    std::string problem;
  };
  static constexpr std::size_t max_named = 20;

  std::uint64_t lines = 0;
  std::uint64_t damaged = 0;
  std::vector<BadLine> first_damaged;
  std::uint64_t late = 0;     // Began before the window, and are replayed from its start.
  std::uint64_t untimed = 0;  // Were refused, so that their work is not known.
  bool from_audit = false;
};

class Replay final : public Source {
 public:
  static constexpr std::size_t max_window_bytes = std::size_t{64} << 20U;
  static constexpr std::size_t max_open_streams = 200'000;  // Further ones count when they end.

  // The files may overlap in time, and come in any order. Throws if one cannot be opened.
  explicit Replay(const std::vector<std::string>& paths);

  [[nodiscard]] std::optional<Event> next() override;
  [[nodiscard]] std::optional<double> progress() const override;
  [[nodiscard]] const Reading& reading() const { return reading_; }

 private:
  struct File {
    Lines lines;
    std::optional<Entry> entry;  // The next; absent at the end.
  };

  void read_entry(File& file);
  void note_damage(const File& file, std::string problem);
  [[nodiscard]] bool first_is_due() const;
  void take(Entry entry, const File& file);
  void add(Event event);

  EntryReader reader_;
  std::vector<File> files_;
  Reading reading_;

  std::multimap<Instant, Event> window_;
  std::size_t window_bytes_ = 0;
  Instant horizon_;  // Nothing is placed before it any more.
  Instant last_written_;
  // The audited requests whose reply has started and not ended.
  boost::unordered_flat_set<std::uint64_t> open_streams_;
};

}  // namespace fairgate::simulate
