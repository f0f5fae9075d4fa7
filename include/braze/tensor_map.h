#pragma once

#include <memory>
#include <vector>

#include "braze/tensor.h"

namespace braze {

/// How a kernel's bulk copies cut up a tensor. Lists follow the tensor's axes, outermost first.
struct TensorMapOptions {
  /// What one copy moves: up to 256 elements along each axis. With corners: pixels and channels.
  std::vector<int> box;
  /// The bytes of shared memory within which its 16-byte chunks are permuted: 0, 32, 64 or 128.
  int swizzle = 0;
  /// A copy takes every so many elements along each axis. By default it takes all.
  std::vector<int> steps = {};
  /// For im2col mode, of a tensor [batch, pixels..., channels]: where a window can start, as
  /// offsets from the first pixel and from the last.
  std::vector<int> lower_corner = {};
  std::vector<int> upper_corner = {};
};

/// A tensor that a kernel takes as a `const __grid_constant__ CUtensorMap`, for the tensor memory
/// accelerator of sm_90 and later. Elements out of bounds read as zeros. Copies share it.
class MappedTensor {
 public:
  /// Throws, naming the alignment or extent, if the hardware would refuse it.
  MappedTensor(const Tensor& tensor, const TensorMapOptions& options);

  const Tensor& tensor() const { return tensor_; }

  struct State;

 private:
  friend struct Access;

  Tensor tensor_;
  std::shared_ptr<const State> state_;
};

}  // namespace braze
