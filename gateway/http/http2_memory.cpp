#include "gateway/http/http2_memory.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "gateway/net/recycled.hpp"

namespace fairgate::http {
namespace {

// Precedes each block.
struct alignas(std::max_align_t) Label {
  std::size_t size = 0;  // As asked for.
};

template <std::size_t Bytes>
struct Block final : net::Recycled<Block<Bytes>> {
  std::array<std::byte, Bytes> bytes;
};

struct Source {
  std::size_t block_bytes;
  void* (*take)(std::size_t);
  void (*give_back)(void*);
};

template <std::size_t Bytes>
constexpr Source recycled{Bytes, Block<Bytes>::operator new, Block<Bytes>::operator delete };

constexpr std::array sources{recycled<112>, recycled<192>, recycled<288>, recycled<1024>};

Source source_for(std::size_t size) {
  const std::size_t bytes = sizeof(Label) + size;
  for (const Source& source : sources) {
    if (bytes <= source.block_bytes) return source;
  }
  return {bytes, ::operator new, ::operator delete };
}

Label* label_of(void* block) { return static_cast<Label*>(block) - 1; }

void* allocate(std::size_t size, void* /*context*/) {
  const Source source = source_for(size);
  return new (source.take(source.block_bytes)) Label{size} + 1;
}

void release(void* block, void* /*context*/) {
  if (block != nullptr) source_for(label_of(block)->size).give_back(label_of(block));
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

nghttp2_mem recycled_memory() { return {nullptr, allocate, release, allocate_zeroed, reallocate}; }

}  // namespace fairgate::http
