#include "gateway/net/byte_queue.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "gateway/net/recycled.hpp"

namespace fairgate::net {

struct ByteQueue::Block final : Recycled<Block> {
  Block* next = nullptr;
  std::size_t begin = 0;
  std::size_t end = 0;
  std::array<char, block_bytes> bytes;
};

std::string_view ByteQueue::front() const {
  return {first_->bytes.data() + first_->begin, first_->end - first_->begin};
}

std::size_t ByteQueue::gather(std::span<iovec> pieces) const {
  std::size_t count = 0;
  for (Block* block = first_; block != nullptr && count < pieces.size(); block = block->next) {
    pieces[count++] = {block->bytes.data() + block->begin, block->end - block->begin};
  }
  return count;
}

void ByteQueue::append(std::string_view bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    if (last_ == nullptr || last_->end == block_bytes) {
      auto* block = new Block;
      (last_ != nullptr ? last_->next : first_) = block;
      last_ = block;
    }
    const std::size_t copied = bytes.copy(&last_->bytes[last_->end], block_bytes - last_->end);
    last_->end += copied;
    bytes.remove_prefix(copied);
  }
}

void ByteQueue::consume(std::size_t count) {
  size_ -= count;
  while (count > 0) {
    const std::size_t taken = std::min(count, first_->end - first_->begin);
    first_->begin += taken;
    count -= taken;
    if (first_->begin == first_->end) delete std::exchange(first_, first_->next);
  }
  if (first_ == nullptr) last_ = nullptr;
}

}  // namespace fairgate::net
