#include "drivers/cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/fork_guard.h"
#include "base/rounding.h"

namespace braze::cpu {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t huge_page = std::size_t{2} << 20;

/// Few enough to search one by one, and far more than the tensors that a run has alive at once.
constexpr std::size_t max_idle_blocks = 256;

/// Rounds up to one of four sizes in each octave, so that near sizes share memory and at most a
/// fifth of it is spare.
std::size_t size_class(std::size_t bytes) {
  const std::size_t step = std::max(std::bit_floor(bytes) / 4, cache_line);
  return std::max(round_up(bytes, step), cache_line);
}

/// Huge pages take 512 times fewer faults. NumPy asks for them from the same size on.
bool is_huge(std::size_t bytes) {
  return bytes >= 2 * huge_page;
}

/// Null if there is not enough. What malloc has used before keeps its small pages, so a huge block
/// is mapped afresh.
void* system_memory(std::size_t bytes) {
  if (!is_huge(bytes)) {
    return std::aligned_alloc(cache_line, bytes);
  }
  void* mapped =
      mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    return nullptr;
  }

  const std::size_t before = huge_page - reinterpret_cast<std::uintptr_t>(mapped) % huge_page;
  char* memory = static_cast<char*>(mapped) + before;
  munmap(mapped, before);
  munmap(memory + bytes, huge_page - before);
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

}  // namespace

class Allocator::Lease final : public device::Buffer {
 public:
  Lease(std::shared_ptr<Allocator> allocator, std::size_t bytes)
      : allocator_(std::move(allocator)), block_(allocator_->acquire(bytes)), bytes_(bytes) {}
  ~Lease() override { allocator_->release(std::move(block_)); }

  std::size_t size() const override { return bytes_; }
  void* address() const override { return block_.get(); }

 private:
  std::shared_ptr<Allocator> allocator_;
  Block block_;
  std::size_t bytes_;
};

void Allocator::Free::operator()(void* memory) const {
  is_huge(bytes) ? void(munmap(memory, bytes)) : std::free(memory);
}

std::size_t Allocator::default_cache_limit() {
  const auto memory = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(memory / 8, std::size_t{1} << 30);
}

std::shared_ptr<device::Buffer> Allocator::allocate(std::size_t bytes) {
  return std::make_shared<Lease>(shared_from_this(), bytes);
}

Allocator::Block Allocator::acquire(std::size_t bytes) {
  if (bytes <= PTRDIFF_MAX / 2) {
    const std::size_t rounded = size_class(bytes);
    Block block = reuse(rounded);
    if (!block) {
      block.reset(system_memory(rounded));
    }
    if (!block) {
      trim();
      block.reset(system_memory(rounded));
    }
    if (block) {
      return block;
    }
  }
  fail(ErrorKind::out_of_memory, "cannot allocate {} bytes on the CPU", bytes);
}

/// The block that was released last, as the likeliest to be in cache; or one without memory.
Allocator::Block Allocator::reuse(std::size_t bytes) {
  const ForkGuard guard;
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(idle_.rbegin(), idle_.rend(), bytes, bytes_of);
  if (found == idle_.rend()) {
    return {nullptr, Free{bytes}};
  }

  Block block = std::move(*found);
  idle_.erase(std::next(found).base());
  idle_bytes_ -= bytes;
  return block;
}

void Allocator::release(Block block) {
  if (bytes_of(block) > cache_limit_) {
    return;
  }

  const ForkGuard guard;
  const std::scoped_lock lock(mutex_);
  idle_bytes_ += bytes_of(block);
  idle_.push_back(std::move(block));

  while (idle_bytes_ > cache_limit_ || idle_.size() > max_idle_blocks) {
    idle_bytes_ -= bytes_of(idle_.front());
    idle_.erase(idle_.begin());
  }
}

void Allocator::trim() {
  const ForkGuard guard;
  const std::scoped_lock lock(mutex_);
  idle_.clear();
  idle_bytes_ = 0;
}

std::size_t Allocator::cached_bytes() {
  const ForkGuard guard;
  const std::scoped_lock lock(mutex_);
  return idle_bytes_;
}

}  // namespace braze::cpu
