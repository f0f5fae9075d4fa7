// Host memory as device buffers.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

#include "device/allocator.h"

namespace braze::cpu {

inline std::byte* address_of(device::BufferRef place) {
  return place.buffer == nullptr ? nullptr
                                 : static_cast<std::byte*>(place.buffer->address()) + place.offset;
}

/// Keeps released memory for reuse. malloc returns large blocks to the system, and faulting their
/// pages in again on every run costs more than a kernel that fills them. Any thread may use it.
class Allocator {
 public:
  /// Beyond `cache_limit` idle bytes, the memory that has been idle longest is freed.
  explicit Allocator(std::size_t cache_limit = default_cache_limit())
      : pool_(allocator_.make_pool({.capacity = cache_limit})) {}

  static std::size_t default_cache_limit();

  /// Aligned to 64 bytes. Throws `out_of_memory`.
  std::shared_ptr<device::Buffer> allocate(std::size_t bytes);

  /// The same for weights, which share huge pages: reading them then misses the TLB far less often.
  std::shared_ptr<device::Buffer> allocate_constant(std::size_t bytes);

  void trim() { allocator_.trim(); }
  std::size_t cached_bytes() { return pool_->idle_bytes(); }

 private:
  device::Allocator allocator_;
  std::shared_ptr<device::Pool> pool_;

  std::mutex mutex_;
  /// It lasts as long as any of the constants in it, which fill its first bytes.
  std::weak_ptr<void> slab_;
  std::size_t slab_used_ = 0;
};

}  // namespace braze::cpu
