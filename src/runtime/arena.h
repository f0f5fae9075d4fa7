#pragma once

#include <cstddef>
#include <vector>

namespace braze::runtime {

/// Lays out a call's temporaries in one allocation, reusing the room of those that are done.
class Arena {
 public:
  static constexpr std::size_t alignment = 256;

  /// The offset of the first gap that is wide enough. No two live blocks have the same.
  std::size_t take(std::size_t bytes);
  void release(std::size_t offset);

  /// The bytes that hold all blocks so far.
  std::size_t size() const { return size_; }

 private:
  struct Block {
    std::size_t begin;
    std::size_t end;
  };

  /// By offset.
  std::vector<Block> live_;
  std::size_t size_ = 0;
};

}  // namespace braze::runtime
