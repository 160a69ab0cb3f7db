// The loader's only access to the disk. It gives text as UTF-8 and remembers what was asked for.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/field.hpp"
#include "config/load.hpp"

namespace fairgate::config {

[[nodiscard]] bool is_manifest_name(std::string_view name);

// The path that a field names, taken as relative to the field's own file.
[[nodiscard]] std::string path_named_by(const Field& field);

class Files {
 public:
  // `texts` stand in for the files of their names, and must outlive this.
  explicit Files(const std::vector<Text>& texts, bool texts_only = false)
      : texts_{texts}, texts_only_{texts_only} {}

  // A file that is unreadable, blank, binary or over 64 MiB is reported at `field`.
  [[nodiscard]] std::optional<std::string> read(const Field& field, const std::string& path);
  // The file that the field names, if it is present.
  [[nodiscard]] std::optional<std::string> read(const Field& field);
  // The one line in that file, trimmed; else empty.
  [[nodiscard]] std::string read_secret(const Field& field);
  // A folder's manifests, sorted, without its dot entries; or the path itself if it is no folder.
  [[nodiscard]] std::vector<std::string> expand(const Field& field, const std::string& path);

  [[nodiscard]] const std::vector<std::string>& paths() const { return paths_; }

 private:
  void remember(const std::string& path);

  const std::vector<Text>& texts_;
  bool texts_only_;
  std::vector<std::string> paths_;
};

// One name for all the ways to spell a file's path.
[[nodiscard]] std::string identity_of(const std::string& path);

}  // namespace fairgate::config
