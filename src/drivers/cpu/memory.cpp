#include "drivers/cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>

#include "base/error.h"
#include "base/fork_guard.h"
#include "base/rounding.h"
#include "device/memory_count.h"

namespace braze::cpu {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t huge_page = std::size_t{2} << 20;

/// Huge pages take 512 times fewer faults. NumPy asks for them from the same size on.
constexpr std::size_t least_huge_bytes = 2 * huge_page;

/// Only the pages of a slab that are in use take memory. Smaller constants are not worth one.
constexpr std::size_t slab_bytes = 8 * huge_page;
constexpr std::size_t least_slab_constant = std::size_t{32} << 10;

/// Null if there is not enough. What malloc has used before keeps its small pages, so a huge block
/// is mapped afresh.
std::shared_ptr<void> huge_memory(std::size_t bytes) {
  bytes = round_up(bytes, static_cast<std::size_t>(sysconf(_SC_PAGESIZE)));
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
  return {memory, [bytes](void* start) { munmap(start, bytes); }};
}

/// It lies with its own reference count, so it takes one call of malloc and no lock of the pool.
class TinyBuffer final : public device::Buffer {
 public:
  static constexpr std::size_t capacity = 256;

  explicit TinyBuffer(std::size_t bytes) : bytes_(bytes) {}

  std::size_t size() const override { return bytes_; }
  void* address() const override {
    return room_.data() + -reinterpret_cast<std::uintptr_t>(room_.data()) % cache_line;
  }

 private:
  std::size_t bytes_;
  mutable std::array<std::byte, capacity + cache_line> room_;
};

std::shared_ptr<void> system_memory(std::size_t bytes) {
  std::shared_ptr<void> memory;
  if (bytes < least_huge_bytes) {
    memory.reset(std::aligned_alloc(cache_line, round_up(bytes, cache_line)), std::free);
  } else if (bytes <= PTRDIFF_MAX / 2) {
    memory = huge_memory(bytes);
  }
  if (!memory) {
    fail(ErrorKind::out_of_memory, "cannot allocate {} bytes on the CPU", bytes);
  }
  return memory;
}

}  // namespace

std::size_t Allocator::default_cache_limit() {
  const auto memory = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(memory / 8, std::size_t{1} << 30);
}

std::shared_ptr<device::Buffer> Allocator::allocate(std::size_t bytes) {
  if (bytes <= TinyBuffer::capacity) {
    return std::make_shared<TinyBuffer>(bytes);
  }
  return allocator_.allocate(pool_, bytes, system_memory);
}

std::shared_ptr<device::Buffer> Allocator::allocate_constant(std::size_t bytes) {
  if (bytes < least_slab_constant || bytes > slab_bytes / 2) {
    return allocate(bytes);
  }

  const ForkGuard guard;
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<void> slab = slab_.lock();
  if (!slab || slab_used_ + bytes > slab_bytes) {
    slab_ = slab = system_memory(slab_bytes);
    slab_used_ = 0;
  }
  char* const address = static_cast<char*>(slab.get()) + slab_used_;
  slab_used_ += round_up(bytes, cache_line);
  return device::foreign_buffer(address, bytes, device::counted(std::move(slab), bytes));
}

}  // namespace braze::cpu
