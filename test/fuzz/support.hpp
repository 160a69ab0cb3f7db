// What the fuzz targets share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "apf/request.hpp"
#include "config/load.hpp"
#include "gateway/policy/text.hpp"

namespace fairgate::fuzz {

inline void require(bool holds, const char* property) {
  if (!holds) throw std::logic_error{std::string{"it is not so that "} + property};
}

// A piece has a block of exactly its size, so that AddressSanitizer sees a read past its end.
using Pieces = std::vector<std::vector<char>>;

inline std::string_view view(const std::vector<char>& piece) {
  return {piece.data(), piece.size()};
}

// Pieces of 1 to `longest` bytes. The same bytes are always cut in the same places.
inline Pieces cut(std::string_view bytes, std::size_t longest) {
  Pieces pieces;
  std::uint64_t random = std::hash<std::string_view>{}(bytes);
  while (!bytes.empty()) {
    random = random * 6364136223846793005U + 1;
    const std::string_view piece = bytes.substr(0, 1 + (random >> 33U) % longest);
    pieces.emplace_back(piece.begin(), piece.end());
    bytes.remove_prefix(piece.size());
  }
  return pieces;
}

inline Pieces uncut(std::string_view bytes) {
  return bytes.empty() ? Pieces{} : Pieces{{bytes.begin(), bytes.end()}};
}

// Takes lines of `name:value` off the front of the input, up to an empty one.
class Fields final : public apf::Headers {
 public:
  explicit Fields(std::string_view& input) {
    for (std::string_view line; !(line = take_until(input, '\n')).empty();) {
      const std::string_view name = take_until(line, ':');
      fields_.emplace_back(name, trim(line));
    }
  }

  [[nodiscard]] std::optional<std::string_view> find(std::string_view name) const override {
    for (const auto& [own, value] : fields_) {
      if (own == name) return value;
    }
    return std::nullopt;
  }
  [[nodiscard]] std::string_view operator[](std::string_view name) const {
    return find(name).value_or("");
  }

 private:
  std::vector<std::pair<std::string_view, std::string_view>> fields_;
};

// A Kubernetes backend and two for models, with few seats and a limit of every kind.
inline const config::Config& mixed_config() {
  static const config::Config loaded = [] {
    config::Loaded result =
        config::load({.paths = {FAIRGATE_SOURCE_DIR "/test/fuzz/mixed.yaml"}, .offline = true});
    if (!result.config) throw std::logic_error{render(result.diagnostics)};
    return std::move(*result.config);
  }();
  return loaded;
}

}  // namespace fairgate::fuzz
