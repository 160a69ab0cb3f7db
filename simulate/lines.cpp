#include "simulate/lines.hpp"

#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "gateway/policy/text.hpp"

namespace fairgate::simulate {
namespace {

constexpr unsigned block_bytes = 256 * 1024;

}  // namespace

Lines::Lines(std::string path)
    : path_{std::move(path)},
      file_{path_ == "-" ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path_.c_str(), "rb"),
            gzclose} {
  if (!file_) throw std::system_error{errno, std::generic_category(), "cannot open " + path_};
  struct stat status{};
  if (stat(path_.c_str(), &status) == 0) file_bytes_ = static_cast<std::uint64_t>(status.st_size);
  gzbuffer(file_.get(), block_bytes);
}

std::optional<std::string_view> Lines::next() {
  too_long_ = false;
  for (std::size_t searched = 0; unread_.find('\n', searched) == std::string_view::npos;) {
    if (unread_.size() > max_line_bytes) {
      too_long_ = true;
      unread_.remove_prefix(unread_.size() - 1);
    }
    searched = unread_.size();
    if (!read_more()) break;
  }
  if (unread_.empty()) return std::nullopt;
  ++number_;
  return take_until(unread_, '\n');
}

bool Lines::read_more() {
  const std::size_t kept = unread_.size();
  if (kept > 0 && unread_.data() != buffer_.data()) std::ranges::copy(unread_, buffer_.begin());
  buffer_.resize(std::max(buffer_.size(), kept + block_bytes + padding));
  const int count = std::max(0, gzread(file_.get(), &buffer_[kept], block_bytes));
  unread_ = {buffer_.data(), kept + static_cast<std::size_t>(count)};
  return count > 0;
}

// zlib starts its message with the path.
std::string_view Lines::fault() const {
  int code = Z_OK;
  const std::string_view message = gzerror(file_.get(), &code);
  return code == Z_OK ? "" : trim(message.substr(message.rfind(':') + 1));
}

std::uint64_t Lines::file_bytes_read() const {
  return static_cast<std::uint64_t>(std::max<z_off_t>(0, gzoffset(file_.get())));
}

}  // namespace fairgate::simulate
