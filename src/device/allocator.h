// A stream-ordered caching allocator.
//
// Each stream has a pool. A released block returns to its pool at once, even while queued work
// still uses it, since whatever gets it next runs later on the same stream. A pool that ends hands
// its blocks to its parent: a graph's to its stream's, and a stream's to the device's.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "device/device.h"

namespace braze::device {

struct Block {
  void* address;
  std::size_t bytes;
};

class Pool {
 public:
  explicit Pool(std::shared_ptr<Pool> parent) : parent_(std::move(parent)) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  /// A free block of at least that size and not wastefully more, from here or from an ancestor.
  std::optional<Block> take(std::size_t bytes);
  void give(Block block);
  std::vector<Block> take_all();

 private:
  std::shared_ptr<Pool> parent_;
  std::mutex mutex_;
  std::map<std::size_t, std::vector<void*>> free_by_size_;
};

/// Where blocks come from.
class Heap {
 public:
  virtual ~Heap() = default;

  /// Throws `out_of_memory` if there is no room.
  virtual void* allocate(std::size_t bytes) = 0;
  /// Waits for all the device's work, which may still use them. If it cannot, as during a capture,
  /// it throws and frees none.
  virtual void free(const std::vector<Block>& blocks) = 0;
};

class Allocator {
 public:
  explicit Allocator(Heap& heap);

  /// When the pool ends, no work may be using its blocks.
  std::shared_ptr<Pool> make_stream_pool();

  std::shared_ptr<Buffer> allocate(std::size_t bytes, std::shared_ptr<Pool> pool);

  /// Waits for the device, then frees the streams' free blocks. Graphs keep theirs.
  void trim();

 private:
  Block fresh_block(std::size_t bytes);

  Heap& heap_;
  std::shared_ptr<Pool> idle_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Pool>> pools_;
};

std::shared_ptr<Buffer> foreign_buffer(void* address, std::size_t bytes,
                                       std::shared_ptr<const void> owner);

}  // namespace braze::device
