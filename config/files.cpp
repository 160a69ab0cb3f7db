#include "config/files.hpp"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>

namespace fairgate::config {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_file_bytes = 64 * mebibyte;

// Stops soon after `max_file_bytes`. On failure errno says why.
std::optional<std::string> read_bytes(const std::string& path) {
  std::ifstream file{path, std::ios::binary};
  std::string bytes;
  std::array<char, 1U << 16U> block{};
  while (file && bytes.size() <= max_file_bytes) {
    file.read(block.data(), block.size());
    bytes.append(block.data(), static_cast<std::size_t>(file.gcount()));
  }
  if (!file && !file.eof()) return std::nullopt;
  return bytes;
}

// iconv lets through what lies past U+10FFFF.
bool is_beyond_unicode(unsigned char first, unsigned char second) {
  return first > 0xF4 || (first == 0xF4 && second > 0x8F);
}

// Windows PowerShell's `>` writes UTF-16, always with a byte order mark.
std::optional<std::string> to_utf8(std::string bytes) {
  const bool wide = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", wide ? "UTF-16" : "UTF-8");
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  if (in_left != 0 || std::ranges::adjacent_find(text, is_beyond_unicode) != text.end()) {
    return std::nullopt;
  }
  return text;
}

bool is_binary(std::string_view text) {
  return std::any_of(text.begin(), text.end(), [](unsigned char c) {
    return c < ' ' && c != '\t' && c != '\n' && c != '\r';
  });
}

// A line may end in LF, CRLF or CR.
std::string with_line_feeds(std::string text) {
  std::size_t kept = 0;
  char previous = 0;
  for (const char c : text) {
    if (c != '\n' || previous != '\r') text[kept++] = c == '\r' ? '\n' : c;
    previous = c;
  }
  text.resize(kept);
  return text;
}

// Files that were joined with `cat` have a byte order mark wherever one of them began.
std::string without_marks(std::string_view text) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  std::string kept;
  for (std::string_view line : split(text, '\n')) {
    if (line.starts_with(mark)) line.remove_prefix(mark.size());
    kept.append(line).push_back('\n');
  }
  kept.pop_back();
  return kept;
}

}  // namespace

bool is_manifest_name(std::string_view name) {
  return name.ends_with(".yaml") || name.ends_with(".yml") || name.ends_with(".json");
}

std::string path_named_by(const Field& field) {
  const std::string name = field.required_text("name a file");
  return name.empty() ? name : (fs::path{field.file()}.parent_path() / name).string();
}

std::string identity_of(const std::string& path) {
  std::error_code error;
  const fs::path canonical = fs::canonical(path, error);
  return error ? path : canonical.string();
}

void Files::remember(const std::string& path) {
  if (!contains(paths_, path)) paths_.push_back(path);
}

std::optional<std::string> Files::read(const Field& field, const std::string& path) {
  const auto refuse = [&](std::string_view problem, const char* fix) {
    // A key pasted where its file's name belongs must not be echoed.
    const bool pasted = has_control(path) || path.find("-----") != std::string::npos;
    field.error(fmt::format("{} {}", pasted || path == field.file() ? "the file" : path, problem),
                fix);
    return std::nullopt;
  };
  const auto held = std::find_if(texts_.begin(), texts_.end(),
                                 [&](const Text& text) { return text.name == path; });
  if (held == texts_.end() && texts_only_) return refuse("was not given", "give its text too");
  if (held == texts_.end()) remember(path);
  auto bytes = held == texts_.end() ? read_bytes(path) : held->content;
  if (!bytes) {
    return refuse("cannot be read: " + std::generic_category().message(errno),
                  "check the path and its permissions; a path in a file is relative to that file");
  }
  if (bytes->size() > max_file_bytes) return refuse("is larger than 64 MiB", "split it");
  auto text = to_utf8(std::move(*bytes));
  if (!text || is_binary(*text)) {
    return refuse("is binary, in another encoding, or cut short inside a character",
                  "save it as UTF-8, or as UTF-16 with a byte order mark");
  }
  text = without_marks(with_line_feeds(std::move(*text)));
  if (trim(*text).empty()) {
    return refuse("is empty", "fill it; a program should write a new file and then rename it");
  }
  return text;
}

std::optional<std::string> Files::read(const Field& field) {
  if (!field.present()) return std::nullopt;
  const std::string path = path_named_by(field);
  return path.empty() ? std::nullopt : read(field, path);
}

std::string Files::read_secret(const Field& field) {
  std::string secret{trim(read(field).value_or(""))};
  if (has_control(secret)) {
    field.error("the file holds more than one line", "leave only the secret in it");
  }
  return secret;
}

std::vector<std::string> Files::expand(const Field& field, const std::string& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return {path};
  remember(path);
  std::vector<std::string> found;
  for (fs::directory_iterator entry{path, error}, end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    std::error_code reported_when_read;
    if (!name.starts_with('.') && is_manifest_name(name) &&
        !entry->is_directory(reported_when_read)) {
      found.push_back(entry->path().string());
    }
  }
  if (error) {
    field.error("the folder cannot be read: " + error.message(), "check its permissions");
  } else if (found.empty()) {
    field.error("the folder has no .yaml, .yml or .json file",
                "add one, or name the subfolder that has them");
  }
  std::sort(found.begin(), found.end());
  return found;
}

}  // namespace fairgate::config
