#pragma once

#include <unordered_map>
#include <vector>

namespace braze::loops {

/// A map whose entries last until the end of the block that made them.
template <typename Key, typename Item>
class Scope {
 public:
  /// False, with no effect, if the key is there already.
  bool define(const Key& key, Item item) {
    const bool added = items_.emplace(key, std::move(item)).second;
    if (added) {
      order_.push_back(key);
    }
    return added;
  }

  const Item* find(const Key& key) const {
    const auto found = items_.find(key);
    return found == items_.end() ? nullptr : &found->second;
  }

  void enter() { starts_.push_back(order_.size()); }

  void leave() {
    for (; order_.size() > starts_.back(); order_.pop_back()) {
      items_.erase(order_.back());
    }
    starts_.pop_back();
  }

  /// How many blocks have been entered and not left.
  int depth() const { return static_cast<int>(starts_.size()); }

 private:
  std::unordered_map<Key, Item> items_;
  std::vector<Key> order_;
  std::vector<std::size_t> starts_;
};

}  // namespace braze::loops
