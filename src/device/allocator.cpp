#include "device/allocator.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace braze::device {
namespace {

/// What cuMemAlloc rounds up to in any case.
constexpr std::size_t smallest_block = 512;
/// Sizes are rounded up to one of eight steps between powers of two, which wastes an eighth at
/// most, and lets shapes that vary a little reuse one block.
constexpr std::size_t steps_per_doubling = 8;
/// A request takes a free block of up to this many times its size rather than allocate.
constexpr std::size_t loosest_fit = 2;
/// Far beyond any device, and far from overflowing.
constexpr std::size_t largest_block = std::size_t{1} << 56;

std::size_t block_size(std::size_t bytes) {
  bytes = std::clamp(bytes, smallest_block, largest_block);
  const std::size_t step = std::max(std::bit_floor(bytes) / steps_per_doubling, smallest_block);
  return (bytes + step - 1) & ~(step - 1);
}

class PooledBuffer final : public Buffer {
 public:
  PooledBuffer(Block block, std::size_t bytes, std::shared_ptr<Pool> pool)
      : block_(block), bytes_(bytes), pool_(std::move(pool)) {}
  PooledBuffer(const PooledBuffer&) = delete;
  PooledBuffer& operator=(const PooledBuffer&) = delete;
  ~PooledBuffer() override { pool_->give(block_); }

  std::size_t size() const override { return bytes_; }
  void* address() const override { return block_.address; }

 private:
  Block block_;
  std::size_t bytes_;
  std::shared_ptr<Pool> pool_;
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

Pool::~Pool() {
  if (parent_) {
    for (const Block& block : take_all()) {
      parent_->give(block);
    }
  }
}

std::optional<Block> Pool::take(std::size_t bytes) {
  std::unique_lock lock(mutex_);
  for (auto entry = free_by_size_.lower_bound(bytes);
       entry != free_by_size_.end() && entry->first <= loosest_fit * bytes; ++entry) {
    if (auto& [size, addresses] = *entry; !addresses.empty()) {
      const Block block = {addresses.back(), size};
      addresses.pop_back();
      return block;
    }
  }
  lock.unlock();
  return parent_ ? parent_->take(bytes) : std::nullopt;
}

void Pool::give(Block block) {
  const std::scoped_lock lock(mutex_);
  free_by_size_[block.bytes].push_back(block.address);
}

std::vector<Block> Pool::take_all() {
  const std::scoped_lock lock(mutex_);
  std::vector<Block> blocks;
  for (const auto& [size, addresses] : free_by_size_) {
    for (void* const address : addresses) {
      blocks.push_back({address, size});
    }
  }
  free_by_size_.clear();
  return blocks;
}

Allocator::Allocator(Heap& heap)
    : heap_(heap), idle_(std::make_shared<Pool>(nullptr)), pools_{idle_} {}

std::shared_ptr<Pool> Allocator::make_stream_pool() {
  auto pool = std::make_shared<Pool>(idle_);
  const std::scoped_lock lock(mutex_);
  std::erase_if(pools_, [](const std::weak_ptr<Pool>& old) { return old.expired(); });
  pools_.push_back(pool);
  return pool;
}

std::shared_ptr<Buffer> Allocator::allocate(std::size_t bytes, std::shared_ptr<Pool> pool) {
  const std::optional<Block> cached = pool->take(block_size(bytes));
  return std::make_shared<PooledBuffer>(cached ? *cached : fresh_block(bytes), bytes,
                                        std::move(pool));
}

Block Allocator::fresh_block(std::size_t bytes) {
  try {
    return {heap_.allocate(block_size(bytes)), block_size(bytes)};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory) {
      throw;
    }
  }

  trim();
  // The rounding may be all that does not fit.
  bytes = std::max(bytes, smallest_block);
  return {heap_.allocate(bytes), bytes};
}

void Allocator::trim() {
  std::vector<Block> blocks;
  std::vector<std::shared_ptr<Pool>> homes;
  {
    const std::scoped_lock lock(mutex_);
    for (const std::weak_ptr<Pool>& entry : pools_) {
      if (const std::shared_ptr<Pool> pool = entry.lock()) {
        std::ranges::copy(pool->take_all(), std::back_inserter(blocks));
        homes.resize(blocks.size(), pool);
      }
    }
  }

  try {
    heap_.free(blocks);
  } catch (const Error&) {
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      homes[i]->give(blocks[i]);
    }
    throw;
  }
}

std::shared_ptr<Buffer> foreign_buffer(void* address, std::size_t bytes,
                                       std::shared_ptr<const void> owner) {
  return std::make_shared<ForeignBuffer>(address, bytes, std::move(owner));
}

}  // namespace braze::device
