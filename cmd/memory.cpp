// The program's `new` and `delete`: each thread keeps the small blocks that it frees, by size, and
// hands the latest out first. A request then costs no call to malloc, and finds its memory in the
// cache. glibc keeps only seven blocks of a size, where a turn of the loop frees hundreds; mimalloc
// and jemalloc were no faster than this, and took more memory for each open stream.
//
// Every block comes from malloc, so any thread may free it, with or without its size. A thread
// keeps at most 384 KiB of each small size and 4 MiB of ByteQueue's blocks: 52 MiB in all.
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>

#include "gateway/net/byte_queue.hpp"
#include "gateway/net/prefetch.hpp"

namespace {

constexpr std::size_t step = 16;
constexpr std::size_t malloc_overhead = 8;  // So that a size class fills a chunk of glibc's.
constexpr std::size_t small_classes = 128;
constexpr std::size_t kept_small_bytes = std::size_t{384} * 1024;
constexpr std::size_t kept_queue_bytes = std::size_t{4} << 20U;
constexpr std::size_t returned_table_bytes = std::size_t{64} * 1024;

constexpr std::size_t class_of(std::size_t size) { return (size + malloc_overhead - 1) / step; }
constexpr std::size_t size_of(std::size_t kind) { return (kind + 1) * step - malloc_overhead; }
constexpr std::size_t queue_class = class_of(fairgate::net::ByteQueue::allocation_bytes);

struct Spare {
  Spare* next;
};

struct Shelf {
  Spare* top = nullptr;
  std::size_t bytes = 0;
};

constinit thread_local std::array<Shelf, small_classes + 1> shelves;

Shelf* shelf_for(std::size_t size) {
  if (size <= size_of(small_classes - 1)) return &shelves[class_of(size)];
  return class_of(size) == queue_class ? &shelves.back() : nullptr;
}

[[gnu::noinline]] void* allocate(std::size_t size) {
  if (void* block = std::malloc(size)) return block;
  throw std::bad_alloc{};
}

// Otherwise glibc hands each large body's pages back, and faulting them in again is a third of the
// next one's cost. These are the values that it moves to by itself once it has freed 32 MiB.
[[gnu::constructor]] void keep_pages_of_large_bodies() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);  // NOLINT(concurrency-mt-unsafe): no thread runs yet.
  mallopt(M_TRIM_THRESHOLD, 64 << 20);  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace

void* operator new(std::size_t size) {
  Shelf* shelf = shelf_for(size);
  if (shelf == nullptr) return allocate(size);
  if (shelf->top == nullptr) return allocate(size_of(class_of(size)));
  shelf->bytes -= size_of(class_of(size));
  Spare* block = std::exchange(shelf->top, shelf->top->next);
  if (shelf->top != nullptr && shelf != &shelves.back()) fairgate::net::prefetch(shelf->top, size);
  return block;
}

void operator delete(void* block, std::size_t size) noexcept {
  Shelf* shelf = shelf_for(size);
  const std::size_t most = shelf == &shelves.back() ? kept_queue_bytes : kept_small_bytes;
  if (block == nullptr || shelf == nullptr || shelf->bytes >= most) return std::free(block);
  shelf->bytes += size_of(class_of(size));
  shelf->top = new (block) Spare{shelf->top};
}

void operator delete(void* block) noexcept { std::free(block); }

// Only tables of counters are both aligned and large. While one grows, each is too large for the
// room that the last one left, so those pages go back to the system.
void operator delete(void* block, std::size_t size, std::align_val_t alignment) noexcept {
  const auto page = static_cast<std::size_t>(getpagesize());
  void* pages = block;
  if (size >= returned_table_bytes && std::align(page, page, pages, size) != nullptr) {
    madvise(pages, size - size % page, MADV_DONTNEED);
  }
  operator delete(block, alignment);
}
