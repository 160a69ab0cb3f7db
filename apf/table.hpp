// A hash table of values that stay in place while they are in use, and are remembered for a while
// afterwards. Once `max_idle` are unused, a new key takes over the one unused for longest, so the
// table never holds more than that many beyond the most that were in use at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "apf/intrusive.hpp"

namespace fairgate::apf {

// A key converts to a 64-bit hash of itself.
template <class T, class Key = std::uint64_t>
class Table {
 public:
  explicit Table(std::size_t max_idle) : max_idle_{max_idle} {}

  [[nodiscard]] T* find(Key key) { return find_node(key); }

  // The key's value, or a default one. Pair each call with one `release`.
  [[nodiscard]] T& acquire(Key key) {
    Node* node = find_node(key);
    if (node == nullptr) {
      node = &blank_node();
      node->key = key;
      chain(*node);
    } else if (node->users == 0) {
      leave_idle(*node);
    }
    ++node->users;
    return *node;
  }

  void release(T& value) {
    Node& node = static_cast<Node&>(value);
    if (--node.users > 0) return;
    idle_.push_back(node);
    ++idle_count_;
  }

  [[nodiscard]] static Key key_of(const T& value) { return static_cast<const Node&>(value).key; }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const T& value : nodes_) visit(value);
  }

 private:
  struct Node : T {
    std::uint32_t users = 0;
    Key key{};
    Node* next_in_bucket = nullptr;
    Links<Node> in_idle;
  };

  Node*& bucket(Key key) {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return buckets_[(static_cast<std::uint64_t>(key) * golden_ratio) >> (64 - bits_)];
  }

  Node* find_node(Key key) {
    Node* node = bucket(key);
    while (node != nullptr && node->key != key) node = node->next_in_bucket;
    return node;
  }

  void chain(Node& node) {
    node.next_in_bucket = bucket(node.key);
    bucket(node.key) = &node;
  }

  void leave_idle(Node& node) {
    idle_.erase(node);
    --idle_count_;
  }

  Node& blank_node() {
    if (idle_count_ >= max_idle_) return evict(*idle_.front());
    if (2 * nodes_.size() == buckets_.size()) {
      buckets_.assign(std::size_t{1} << ++bits_, nullptr);
      for (Node& node : nodes_) chain(node);
    }
    return nodes_.emplace_back();
  }

  Node& evict(Node& node) {
    leave_idle(node);
    Node** link = &bucket(node.key);
    while (*link != &node) link = &(*link)->next_in_bucket;
    *link = node.next_in_bucket;
    return node = Node{};
  }

  std::size_t max_idle_;
  std::size_t idle_count_ = 0;
  int bits_ = 3;
  std::vector<Node*> buckets_ = std::vector<Node*>(std::size_t{1} << bits_);
  std::deque<Node> nodes_;
  List<Node, &Node::in_idle> idle_;
};

}  // namespace fairgate::apf
