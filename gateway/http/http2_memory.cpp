#include "gateway/http/http2_memory.hpp"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>

namespace fairgate::http {
namespace {

// Precedes each block.
struct alignas(std::max_align_t) Label {
  std::size_t size = 0;  // As asked for.
};

Label* label_of(void* block) { return static_cast<Label*>(block) - 1; }

void* allocate(std::size_t size, void* /*context*/) {
  return new (std::allocator<char>{}.allocate(sizeof(Label) + size)) Label{size} + 1;
}

void release(void* block, void* /*context*/) {
  if (block == nullptr) return;
  Label* label = label_of(block);
  std::allocator<char>{}.deallocate(reinterpret_cast<char*>(label), sizeof(Label) + label->size);
}

void* allocate_zeroed(std::size_t count, std::size_t size, void* context) {
  return std::memset(allocate(count * size, context), 0, count * size);
}

void* reallocate(void* block, std::size_t size, void* context) {
  void* moved = allocate(size, context);
  if (block != nullptr) std::memcpy(moved, block, std::min(size, label_of(block)->size));
  release(block, context);
  return moved;
}

}  // namespace

nghttp2_mem sized_memory() { return {nullptr, allocate, release, allocate_zeroed, reallocate}; }

}  // namespace fairgate::http
