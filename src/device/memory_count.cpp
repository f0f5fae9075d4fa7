#include "device/memory_count.h"

#include <atomic>

namespace braze::device {
namespace {

constinit std::atomic<std::size_t> held_bytes = 0;
constinit std::atomic<std::size_t> peak_bytes = 0;

}  // namespace

std::shared_ptr<void> counted(std::shared_ptr<void> memory, std::size_t bytes) {
  const std::size_t held = held_bytes += bytes;
  std::size_t peak = peak_bytes;
  while (peak < held && !peak_bytes.compare_exchange_weak(peak, held)) {
  }

  void* const address = memory.get();
  // A deleter lasts as long as any weak pointer, so it lets go of the memory itself.
  return {address, [memory = std::move(memory), bytes](void* /*address*/) mutable {
            memory.reset();
            held_bytes -= bytes;
          }};
}

std::size_t peak_counted_bytes() {
  return peak_bytes;
}

}  // namespace braze::device
