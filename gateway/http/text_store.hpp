// Copies of text that stay in place until the store is gone. A head lives as long as its stream, so
// the store takes little more room than its text, which std::pmr's growing buffers would not.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <string_view>
#include <utility>

namespace fairgate::http {

class TextStore {
 public:
  TextStore() = default;
  TextStore(const TextStore&) = delete;
  ~TextStore() {
    while (last_ != nullptr) {
      Block* block = std::exchange(last_, last_->previous);
      std::allocator<char>{}.deallocate(reinterpret_cast<char*>(block), block->bytes);
    }
  }

  [[nodiscard]] char* make_room(std::size_t bytes) {
    if (bytes > room_.size()) [[unlikely]]
      add_block(bytes + spare_bytes);
    return std::exchange(room_, room_.subspan(bytes)).data();
  }

  [[nodiscard]] std::string_view keep(std::string_view text) {
    char* const copy = make_room(text.size());
    return {copy, text.copy(copy, text.size())};
  }

 private:
  static constexpr std::size_t spare_bytes = 64;  // For the few short texts that usually follow.

  struct Block {
    Block* previous;
    std::size_t bytes;  // With the text, which follows.
  };

  void add_block(std::size_t bytes) {
    const std::size_t total = sizeof(Block) + bytes;
    last_ = new (std::allocator<char>{}.allocate(total)) Block{last_, total};
    room_ = {reinterpret_cast<char*>(last_ + 1), bytes};
  }

  Block* last_ = nullptr;
  std::span<char> room_;
};

}  // namespace fairgate::http
