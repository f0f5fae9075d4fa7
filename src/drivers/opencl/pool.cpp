#include "drivers/opencl/pool.h"

#include <algorithm>

#include "base/fork_guard.h"

namespace braze::opencl {
namespace {

/// Few enough to search one by one, and far more than the tensors that a run has alive at once.
constexpr std::size_t max_idle_blocks = 256;

bool serves(const Layout& idle, const Layout& wanted) {
  if (idle.storage != wanted.storage || wanted.storage == Storage::image) {
    return idle == wanted;
  }
  return idle.bytes >= wanted.bytes && idle.bytes - wanted.bytes <= wanted.bytes / 4;
}

}  // namespace

Block::~Block() {
  if (backing && !is_lost_to_fork()) {
    api().clFinish(queue.get());
  }
}

std::unique_ptr<Block> Pool::take(const Layout& layout, cl_command_queue queue) {
  const ForkGuard guard;
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(idle_, [&](const std::unique_ptr<Block>& block) {
    return block->queue.get() == queue && serves(block->layout, layout);
  });
  if (found == idle_.end()) {
    return nullptr;
  }

  std::unique_ptr<Block> block = std::move(*found);
  idle_.erase(found);
  idle_bytes_ -= block->layout.bytes;
  return block;
}

void Pool::give(std::unique_ptr<Block> block) {
  if (block->layout.bytes > capacity_) {
    return;
  }

  // Freeing may wait for a queue, so it comes after the lock is dropped.
  Blocks evicted;
  const ForkGuard guard;
  const std::scoped_lock lock(mutex_);
  idle_bytes_ += block->layout.bytes;
  idle_.push_front(std::move(block));
  while (idle_bytes_ > capacity_ || idle_.size() > max_idle_blocks) {
    idle_bytes_ -= idle_.back()->layout.bytes;
    evicted.splice(evicted.end(), idle_, std::prev(idle_.end()));
  }
}

void Pool::clear() {
  Blocks evicted;
  const ForkGuard guard;
  const std::scoped_lock lock(mutex_);
  evicted.swap(idle_);
  idle_bytes_ = 0;
}

}  // namespace braze::opencl
