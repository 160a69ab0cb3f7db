// A counter's name, in half a cache line. It takes no other memory up to 31 bytes, which covers a
// hashed credential and most addresses; a std::string is as large and holds 15.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

namespace fairgate::ratelimit {

class Key {
 public:
  Key() = default;
  explicit Key(std::string_view text) {
    if (text.size() <= bytes_.size()) {
      size_ = static_cast<std::uint8_t>(text.copy(bytes_.data(), text.size()));
      return;
    }
    const Distant distant{std::allocator<char>{}.allocate(text.size()), text.size()};
    text.copy(distant.bytes, text.size());
    std::memcpy(bytes_.data(), &distant, sizeof distant);
    size_ = is_distant;
  }
  Key(const Key& other) : Key{other.text()} {}
  Key(Key&& other) noexcept : bytes_{other.bytes_}, size_{std::exchange(other.size_, 0)} {}
  Key& operator=(Key other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Key() {
    if (size_ == is_distant) std::allocator<char>{}.deallocate(distant().bytes, distant().size);
  }

  [[nodiscard]] std::string_view text() const {
    if (size_ == is_distant) return {distant().bytes, distant().size};
    return {bytes_.data(), size_};
  }

 private:
  struct Distant {
    char* bytes;
    std::size_t size;
  };
  static constexpr std::uint8_t is_distant = UINT8_MAX;

  [[nodiscard]] Distant distant() const {
    Distant found{};
    std::memcpy(&found, bytes_.data(), sizeof found);
    return found;
  }

  std::array<char, 31> bytes_{};  // The text, or a Distant.
  std::uint8_t size_ = 0;
};

}  // namespace fairgate::ratelimit
