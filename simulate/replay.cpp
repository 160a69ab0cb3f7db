#include "simulate/replay.hpp"

#include <algorithm>

namespace fairgate::simulate {
namespace {

using namespace std::chrono_literals;

// A little over the default time limits of the apiserver and of an inference backend.
constexpr Duration audit_window = 70s;
constexpr Duration access_window = 11min;

std::size_t bytes_of(const Event& event) {
  constexpr std::size_t overhead = 96;
  if (!event.request) return overhead;
  const Request& request = *event.request;
  std::size_t bytes = overhead + sizeof request + request.caller.user.size() +
                      request.address.size() + request.method.size() + request.target.size() +
                      request.backend.size() + request.model.size();
  for (const auto& group : request.caller.groups) bytes += sizeof(std::string) + group.size();
  for (const auto& header : request.headers) bytes += sizeof header + header.value.size();
  return bytes;
}

}  // namespace

Replay::Replay(const std::vector<std::string>& paths) {
  files_.reserve(paths.size());
  for (const std::string& path : paths) read_entry(files_.emplace_back(File{Lines{path}}));
}

std::optional<Event> Replay::next() {
  while (!first_is_due()) {
    const auto file = std::ranges::min_element(files_, {}, [](const File& each) {
      return each.entry ? each.entry->written : Instant::max();
    });
    if (!file->entry) break;
    take(std::move(*file->entry), *file);
    read_entry(*file);
  }
  if (window_.empty()) return std::nullopt;
  Event event = std::move(window_.extract(window_.begin()).mapped());
  window_bytes_ -= bytes_of(event);
  horizon_ = std::max(horizon_, event.time);
  return event;
}

bool Replay::first_is_due() const {
  return !window_.empty() &&
         (window_.begin()->first <= horizon_ || window_bytes_ > max_window_bytes);
}

std::optional<double> Replay::progress() const {
  double read = 0;
  double all = 0;
  for (const File& file : files_) {
    read += static_cast<double>(file.lines.file_bytes_read());
    all += static_cast<double>(file.lines.file_bytes());
  }
  return all > 0 ? std::optional{std::min(read / all, 1.0)} : std::nullopt;
}

void Replay::read_entry(File& file) {
  file.entry.reset();
  while (const auto line = file.lines.next()) {
    ++reading_.lines;
    if (file.lines.too_long()) {
      note_damage(file, "it is longer than 32 MiB");
    } else if (line->find_first_not_of(" \t\r") != std::string_view::npos) {
      auto result = reader_.read(*line);
      if (auto* entry = std::get_if<Entry>(&result)) {
        reading_.from_audit |= entry->from_audit;
        file.entry = std::move(*entry);
        return;
      }
      note_damage(file, std::string{std::get<Damage>(result).problem});
    }
  }
  if (const std::string_view fault = file.lines.fault(); !fault.empty()) {
    note_damage(file, "the rest cannot be read: " + std::string{fault});
  }
}

void Replay::note_damage(const File& file, std::string problem) {
  if (reading_.damaged++ >= Reading::max_named) return;
  reading_.first_damaged.push_back({file.lines.path(), file.lines.number(), std::move(problem)});
}

void Replay::take(Entry entry, const File& file) {
  // It takes two lines to move the window, so that one with a wrong date does not.
  const Instant now = std::min(entry.written, std::exchange(last_written_, entry.written));
  horizon_ = std::max(horizon_, now - (entry.from_audit ? audit_window : access_window));

  if (entry.stage == Entry::Stage::received) return;
  if (entry.stage == Entry::Stage::ended && open_streams_.erase(entry.audit_id) > 0) {
    return add({std::max(entry.written, horizon_), nullptr, entry.audit_id});
  }
  if (entry.written < horizon_) {
    return note_damage(file,
                       "it is far older than the lines before it; give each server's log an "
                       "--audit-log of its own");
  }

  Request& request = *entry.request;
  if (entry.stage == Entry::Stage::started) {
    // One that is not followed is counted at its end instead.
    if (open_streams_.size() >= max_open_streams) return;
    open_streams_.insert(request.stream = entry.audit_id);
  }
  if (!request.work) ++reading_.untimed;
  if (entry.arrived < horizon_) {
    ++reading_.late;
    if (request.work) request.work->time = std::min(request.work->time, entry.written - horizon_);
  }
  add({std::max(entry.arrived, horizon_), std::move(entry.request)});
}

void Replay::add(Event event) {
  window_bytes_ += bytes_of(event);
  const Instant time = event.time;
  window_.emplace_hint(window_.end(), time, std::move(event));
}

}  // namespace fairgate::simulate
