// A table that forgets what was not used lately. It keeps two generations of at most `bound`
// entries each: when the young one is full, the old one goes. What is found is made young again.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <cstddef>
#include <utility>

namespace fairgate::policy {

template <class Key, class Value, class Hash = boost::hash<Key>>
class Recent {
 public:
  explicit Recent(std::size_t bound) : bound_{bound} {}

  // Null if it is absent. The next call spoils the pointer.
  [[nodiscard]] Value* find(const Key& key) {
    if (const auto young = young_.find(key); young != young_.end()) return &young->second;
    const auto old = old_.find(key);
    return old != old_.end() ? &put(key, std::move(old->second)) : nullptr;
  }

  Value& put(const Key& key, Value value) {
    erase(key);
    if (young_.size() >= bound_) {
      old_.swap(young_);
      young_.clear();
    }
    return young_[key] = std::move(value);
  }

  void erase(const Key& key) {
    young_.erase(key);
    old_.erase(key);
  }

 private:
  std::size_t bound_;
  boost::unordered_flat_map<Key, Value, Hash> young_;
  boost::unordered_flat_map<Key, Value, Hash> old_;
};

}  // namespace fairgate::policy
