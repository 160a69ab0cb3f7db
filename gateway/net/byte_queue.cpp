#include "gateway/net/byte_queue.hpp"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

namespace fairgate::net {

// Its bytes follow it in memory.
struct ByteQueue::Block {
  Block* next = nullptr;
  std::uint32_t capacity = 0;
  std::uint32_t begin = 0;
  std::uint32_t end = 0;

  // The smallest that holds so many bytes, or else the largest.
  static Block* make(std::size_t bytes) {
    static_assert(sizeof(Block) + block_bytes == allocation_bytes);
    const std::uint32_t size = bytes <= 480 ? 480 : bytes <= 2016 ? 2016 : block_bytes;
    return new (std::allocator<char>{}.allocate(sizeof(Block) + size)) Block{.capacity = size};
  }
  void free() {
    std::allocator<char>{}.deallocate(reinterpret_cast<char*>(this), sizeof(Block) + capacity);
  }

  char* bytes() { return reinterpret_cast<char*>(this + 1); }
  std::string_view unread() { return {bytes() + begin, end - begin}; }
  std::size_t write(std::string_view text) {
    const std::size_t copied = text.copy(bytes() + end, capacity - end);
    end += static_cast<std::uint32_t>(copied);
    return copied;
  }
};

std::string_view ByteQueue::front() const { return first_->unread(); }

std::size_t ByteQueue::gather(std::span<iovec> pieces) const {
  std::size_t count = 0;
  for (Block* block = first_; block != nullptr && count < pieces.size(); block = block->next) {
    pieces[count++] = {block->bytes() + block->begin, block->unread().size()};
  }
  return count;
}

void ByteQueue::append(std::string_view bytes) {
  if (bytes.empty()) return;
  size_ += bytes.size();
  if (first_ == nullptr) {
    first_ = last_ = Block::make(size_);
  } else if (first_->capacity < block_bytes && first_->end + bytes.size() > first_->capacity) {
    Block* outgrown = std::exchange(first_, last_ = Block::make(size_));
    first_->write(outgrown->unread());
    outgrown->free();
  }
  bytes.remove_prefix(last_->write(bytes));
  while (!bytes.empty()) {
    last_ = last_->next = Block::make(block_bytes);
    bytes.remove_prefix(last_->write(bytes));
  }
}

void ByteQueue::consume(std::size_t count) {
  size_ -= count;
  while (count > 0) {
    const std::size_t taken = std::min(count, front().size());
    first_->begin += static_cast<std::uint32_t>(taken);
    count -= taken;
    if (first_->begin == first_->end) std::exchange(first_, first_->next)->free();
  }
  if (first_ == nullptr) last_ = nullptr;
}

}  // namespace fairgate::net
