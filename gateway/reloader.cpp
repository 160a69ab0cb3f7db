#include "gateway/reloader.hpp"

#include <sys/stat.h>

#include "gateway/log.hpp"

namespace fairgate::gateway {
namespace {

constexpr Duration poll_interval = std::chrono::milliseconds{250};
constexpr int max_restless_polls = 4;
// The cause of a failure may pass with no change to a file, as a lack of descriptors does.
constexpr int polls_between_retries = 20;

// All zero if the file is not there.
struct stat status_of(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return status;
}

}  // namespace

// A file may have changed since it was read, so each starts as unseen, and is read once more.
Reloader::Reloader(net::Loop& loop, config::Options options, const std::vector<std::string>& files,
                   Lifecycle& lifecycle, Apply apply)
    : options_{std::move(options)},
      lifecycle_{lifecycle},
      apply_{std::move(apply)},
      timer_{loop, [this] { poll(); }} {
  for (const std::string& path : files) {
    loaded_[path] = std::nullopt;
    const mode_t mode = status_of(path).st_mode;
    if (S_ISFIFO(mode) || S_ISCHR(mode) || S_ISSOCK(mode)) pipe_ = path;
  }
  if (pipe_.empty() && !files.empty()) timer_.expire_after(poll_interval);
}

void Reloader::reload_now() {
  if (pipe_.empty()) return reload(true, look());
  report_failure(pipe_ + " is not a file, so it cannot be read again", true);
}

void Reloader::poll() {
  const Stamps now = look();
  const bool rests = std::exchange(seen_, now) == now;
  const bool changed = now != loaded_ && (rests || ++restless_polls_ > max_restless_polls);
  if (changed || (rests && !failure_.empty() && ++failing_polls_ > polls_between_retries)) {
    reload(false, now);
  }
  timer_.expire_after(poll_interval);
}

Reloader::Stamps Reloader::look() const {
  Stamps stamps;
  for (const auto& [path, old] : loaded_) {
    const struct stat status = status_of(path);
    stamps[path] = {static_cast<std::int64_t>(status.st_dev),
                    static_cast<std::int64_t>(status.st_ino), status.st_size, status.st_ctim.tv_sec,
                    status.st_ctim.tv_nsec};
  }
  return stamps;
}

// The stamps are from before the reading, so that a change during it is seen by the next poll.
void Reloader::reload(bool asked, const Stamps& before) {
  config::Loaded loaded = config::load(options_);
  restless_polls_ = failing_polls_ = 0;
  loaded_.clear();
  for (const std::string& path : loaded.files) {
    loaded_[path] = before.contains(path) ? before.at(path) : std::nullopt;
  }
  if (!loaded.config) {
    std::string errors;
    for (const config::Diagnostic& diagnostic : loaded.diagnostics) {
      if (diagnostic.severity != config::Severity::error) continue;
      errors.append(errors.empty() ? "" : "\n").append(render(diagnostic));
    }
    return report_failure(std::move(errors), asked);
  }

  try {
    if (!apply_(std::move(*loaded.config)) && !asked && failure_.empty()) return;
  } catch (const std::runtime_error& error) {
    return report_failure(error.what(), asked);
  }
  for (const config::Diagnostic& diagnostic : loaded.diagnostics) {
    if (diagnostic.severity == config::Severity::warning) log::warning("{}", render(diagnostic));
  }
  log::info("reloaded the configuration");
  failure_.clear();
  lifecycle_.files_in_force = true;
  ++lifecycle_.reloads;
}

void Reloader::report_failure(std::string why, bool asked) {
  if (why == failure_ && !asked) return;
  failure_ = std::move(why);
  log::error("cannot reload, so the old configuration stays: {}", failure_);
  lifecycle_.files_in_force = false;
  ++lifecycle_.failed_reloads;
}

}  // namespace fairgate::gateway
