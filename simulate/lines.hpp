// The lines of a file of any length, plain or gzip.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct gzFile_s;

namespace fairgate::simulate {

class Lines {
 public:
  // An audit event may hold a request and its reply. Of a longer line only the end is given.
  static constexpr std::size_t max_line_bytes = std::size_t{32} << 20U;
  static constexpr std::size_t padding = 64;

  // `-` is standard input. Throws std::runtime_error if the file cannot be opened.
  explicit Lines(std::string path);

  // It is valid until the next call, and so are `padding` bytes after it.
  [[nodiscard]] std::optional<std::string_view> next();

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::uint64_t number() const { return number_; }  // Of the last line given.
  [[nodiscard]] bool too_long() const { return too_long_; }       // Likewise.
  [[nodiscard]] std::string_view fault() const;  // Why the lines ended early; else empty.
  [[nodiscard]] std::uint64_t file_bytes() const { return file_bytes_; }  // 0 for a pipe.
  [[nodiscard]] std::uint64_t file_bytes_read() const;

 private:
  [[nodiscard]] bool read_more();

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::uint64_t file_bytes_ = 0;
  std::uint64_t number_ = 0;
  bool too_long_ = false;
  std::string buffer_;
  std::string_view unread_;
};

}  // namespace fairgate::simulate
