// Bytes that wait to be sent, in blocks. An empty queue owns no memory, and a short one a
// single small block.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>
#include <string_view>

namespace fairgate::net {

class ByteQueue {
 public:
  static constexpr std::size_t block_bytes = std::size_t{16} * 1024;  // One TLS record.
  static constexpr std::size_t allocation_bytes = block_bytes + 3 * sizeof(std::size_t);

  ByteQueue() = default;
  ByteQueue(const ByteQueue&) = delete;
  ~ByteQueue() { clear(); }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::string_view front() const;  // The first block's bytes. Not when empty.
  // Describes as many leading blocks as fit, and returns their number.
  std::size_t gather(std::span<iovec> pieces) const;

  void append(std::string_view bytes);
  void consume(std::size_t count);
  void clear() { consume(size_); }

 private:
  struct Block;
  Block* first_ = nullptr;
  Block* last_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace fairgate::net
