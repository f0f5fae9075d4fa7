// Host memory as device buffers.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <vector>

#include "device/device.h"

namespace braze::cpu {

inline std::byte* address_of(device::Place place) {
  return place.buffer == nullptr ? nullptr
                                 : static_cast<std::byte*>(place.buffer->address()) + place.offset;
}

/// Keeps released memory for reuse. malloc returns large blocks to the system, and faulting their
/// pages in again on every run costs more than a kernel that fills them. Thread-safe; it must be
/// held by a shared_ptr, which its buffers then share.
class Allocator : public std::enable_shared_from_this<Allocator> {
 public:
  /// Beyond `cache_limit` idle bytes, the memory that has been idle longest is freed.
  explicit Allocator(std::size_t cache_limit = default_cache_limit()) : cache_limit_(cache_limit) {}

  static std::size_t default_cache_limit();

  /// Aligned to 64 bytes. Throws `out_of_memory`.
  std::shared_ptr<device::Buffer> allocate(std::size_t bytes);

  void trim();
  std::size_t cached_bytes();

 private:
  struct Free {
    void operator()(void* memory) const;

    std::size_t bytes;
  };

  using Block = std::unique_ptr<void, Free>;

  class Lease;

  static std::size_t bytes_of(const Block& block) { return block.get_deleter().bytes; }

  Block acquire(std::size_t bytes);
  Block reuse(std::size_t bytes);
  void release(Block block);

  const std::size_t cache_limit_;
  std::mutex mutex_;
  /// Oldest first.
  std::vector<Block> idle_;
  std::size_t idle_bytes_ = 0;
};

}  // namespace braze::cpu
