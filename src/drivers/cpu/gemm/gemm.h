// Matrix products in f32 and f64. Nothing is planned or compiled, so a new shape costs nothing, and
// the bits of a result depend neither on the threads nor on whether the weights were packed.
#pragma once

#include <memory>

#include "device/device.h"
#include "drivers/cpu/gemm/tiles.h"
#include "drivers/cpu/memory.h"

namespace braze::cpu {

/// Thread-safe. Every call returns when its work is done.
class Gemm {
 public:
  /// Uses the target's vectors and threads.
  Gemm(const device::Target& target, std::shared_ptr<Allocator> allocator);

  void multiply(const device::Matmul& product) const;
  /// As Device::pack_weights.
  std::shared_ptr<device::Buffer> pack_weights(const device::Matmul& product, const void* b) const;

 private:
  const TileSet& tiles_;
  int threads_;
  std::shared_ptr<Allocator> allocator_;
};

}  // namespace braze::cpu
