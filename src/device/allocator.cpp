#include "device/allocator.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/fork_guard.h"
#include "device/memory_count.h"

namespace braze::device {
namespace {

/// What cuMemAlloc rounds up to in any case.
constexpr std::size_t smallest_block = 512;
/// Sizes are rounded up to one of eight steps between powers of two, which wastes an eighth at
/// most, and lets shapes that vary a little reuse one block.
constexpr std::size_t steps_per_doubling = 8;
/// Far beyond any device, and far from overflowing.
constexpr std::size_t largest_block = std::size_t{1} << 56;

std::size_t block_size(std::size_t bytes) {
  bytes = std::clamp(bytes, smallest_block, largest_block);
  const std::size_t step = std::max(std::bit_floor(bytes) / steps_per_doubling, smallest_block);
  return (bytes + step - 1) & ~(step - 1);
}

class PooledBuffer final : public Buffer {
 public:
  PooledBuffer(Lease lease, std::size_t bytes) : lease_(std::move(lease)), bytes_(bytes) {}

  std::size_t size() const override { return bytes_; }
  void* address() const override { return lease_.memory(); }

 private:
  Lease lease_;
  std::size_t bytes_;
};

class ForeignBuffer final : public Buffer {
 public:
  ForeignBuffer(void* address, std::size_t bytes, std::shared_ptr<const void> owner)
      : address_(address), bytes_(bytes), owner_(std::move(owner)) {}

  std::size_t size() const override { return bytes_; }
  void* address() const override { return address_; }

 private:
  void* address_;
  std::size_t bytes_;
  std::shared_ptr<const void> owner_;
};

}  // namespace

std::shared_ptr<Pool> Allocator::make_pool(Pool::Settings settings) {
  auto pool = std::make_shared<Pool>(std::move(settings));
  const ForkGuard guard;
  const std::scoped_lock lock(mutex_);
  std::erase_if(pools_, [](const std::weak_ptr<Pool>& old) { return old.expired(); });
  pools_.push_back(pool);
  return pool;
}

Lease Allocator::lease(std::shared_ptr<Pool> pool, const Request& request, const Heap& heap) {
  const auto create_block = [&] { return create(request, heap); };
  return {std::move(pool), request, std::cref(create_block)};
}

std::shared_ptr<Buffer> Allocator::allocate(std::shared_ptr<Pool> pool, std::size_t bytes,
                                            const Heap& heap) {
  const Request request = {std::max(bytes, smallest_block), block_size(bytes)};
  return std::make_shared<PooledBuffer>(lease(std::move(pool), request, heap), bytes);
}

Block Allocator::create(const Request& request, const Heap& heap) {
  const auto block_of = [&](std::size_t bytes) {
    return Block{counted(heap(bytes), bytes), bytes};
  };
  try {
    return block_of(request.rounded_bytes);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) {
      throw;
    }
  }

  trim();
  // The rounding may be all that does not fit.
  return block_of(request.bytes);
}

void Allocator::trim() {
  std::vector<std::weak_ptr<Pool>> pools;
  {
    const ForkGuard guard;
    const std::scoped_lock lock(mutex_);
    pools = pools_;
  }
  for (const std::weak_ptr<Pool>& entry : pools) {
    if (const std::shared_ptr<Pool> pool = entry.lock()) {
      pool->trim();
    }
  }
}

std::shared_ptr<Buffer> foreign_buffer(void* address, std::size_t bytes,
                                       std::shared_ptr<const void> owner) {
  return std::make_shared<ForeignBuffer>(address, bytes, std::move(owner));
}

}  // namespace braze::device
