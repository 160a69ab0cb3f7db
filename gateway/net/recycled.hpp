// Makes `new` and `delete` of a final class reuse memory from a per-thread list, so that the steady
// state allocates nothing. A thread keeps at most 4 MiB of each class.
#pragma once

#include <cstddef>
#include <new>
#include <vector>

namespace fairgate::net {

template <class T>
class Recycled {
 public:
  static void* operator new(std::size_t size) {
    std::vector<void*>& blocks = spare().blocks;
    if (blocks.empty()) return ::operator new(size);
    void* block = blocks.back();
    blocks.pop_back();
    return block;
  }

  static void operator delete(void* block) {
    std::vector<void*>& blocks = spare().blocks;
    if ((blocks.size() + 1) * sizeof(T) > kept_bytes) return ::operator delete(block);
    blocks.push_back(block);
  }

 private:
  friend T;
  Recycled() = default;

#ifdef __SANITIZE_ADDRESS__
  static constexpr std::size_t kept_bytes = 0;  // Reuse would hide a use after free.
#else
  static constexpr std::size_t kept_bytes = std::size_t{4} << 20;
#endif

  struct Spare {
    std::vector<void*> blocks;
    ~Spare() {
      for (void* block : blocks) ::operator delete(block);
    }
  };

  static Spare& spare() {
    thread_local Spare list;
    return list;
  }
};

}  // namespace fairgate::net
