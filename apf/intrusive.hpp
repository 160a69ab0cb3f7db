// A list and a heap whose elements carry their own links, so that any one of them is removed
// without a search. Neither owns its elements, which must not move while they are in one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

namespace fairgate::apf {

template <class T>
struct Links {
  T* previous = nullptr;
  T* next = nullptr;
};

template <class T, Links<T> T::* links>
class List {
 public:
  [[nodiscard]] bool empty() const { return front_ == nullptr; }
  [[nodiscard]] T* front() const { return front_; }
  [[nodiscard]] T* back() const { return back_; }
  [[nodiscard]] static T* next(const T& item) { return (item.*links).next; }

  void push_back(T& item) {
    item.*links = {.previous = back_};
    (back_ != nullptr ? (back_->*links).next : front_) = &item;
    back_ = &item;
  }

  void erase(T& item) {
    const auto [before, after] = item.*links;
    (before != nullptr ? (before->*links).next : front_) = after;
    (after != nullptr ? (after->*links).previous : back_) = before;
  }

 private:
  T* front_ = nullptr;
  T* back_ = nullptr;
};

struct HeapSlot {
  static constexpr std::uint32_t absent = std::numeric_limits<std::uint32_t>::max();
  std::uint32_t index = absent;
};

// The least key is on top; of equal keys, the one that was set first.
template <class T, HeapSlot T::* slot>
class Heap {
 public:
  struct Entry {
    double key;
    std::uint64_t turn;
    T* item;
    bool operator<(const Entry& other) const {
      return key < other.key || (key == other.key && turn < other.turn);
    }
  };

  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] const Entry& top() const { return entries_.front(); }
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] static bool contains(const T& item) {
    return (item.*slot).index != HeapSlot::absent;
  }

  // Inserts the item, or changes its key. With the same key it keeps its turn.
  void set(T& item, double key) {
    const std::size_t hole = contains(item) ? (item.*slot).index : entries_.size();
    if (hole == entries_.size()) {
      entries_.emplace_back();
    } else if (entries_[hole].key == key) {
      return;
    }
    settle(hole, {key, turns_++, &item});
  }

  // Does nothing if the item is not in the heap.
  void erase(T& item) {
    if (!contains(item)) return;
    const std::size_t hole = (item.*slot).index;
    item.*slot = {};
    const Entry last = entries_.back();
    entries_.pop_back();
    if (hole < entries_.size()) settle(hole, last);
  }

 private:
  void settle(std::size_t hole, const Entry& entry) {
    while (hole > 0 && entry < entries_[(hole - 1) / 2]) {
      place(hole, entries_[(hole - 1) / 2]);
      hole = (hole - 1) / 2;
    }
    for (std::size_t child = 2 * hole + 1; child < entries_.size(); child = 2 * hole + 1) {
      if (child + 1 < entries_.size() && entries_[child + 1] < entries_[child]) ++child;
      if (!(entries_[child] < entry)) break;
      place(hole, entries_[child]);
      hole = child;
    }
    place(hole, entry);
  }

  void place(std::size_t index, const Entry& entry) {
    entries_[index] = entry;
    (entry.item->*slot).index = static_cast<std::uint32_t>(index);
  }

  std::vector<Entry> entries_;
  std::uint64_t turns_ = 0;
};

}  // namespace fairgate::apf
