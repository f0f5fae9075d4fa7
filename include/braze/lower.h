// From a kernel in the text form of the kernel IR to source. It needs no device and no compiler.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "braze/dtype.h"

namespace braze {

/// A buffer that a kernel allocates, with the constant extent that was proved enough for it.
struct LoweredBuffer {
  std::string name;
  /// One for each block, rather than one for each thread.
  bool shared = false;
  DType dtype = f32;
  std::int64_t extent = 0;
  /// Where a shared buffer starts in the block's shared memory, in bytes.
  std::int64_t offset = 0;
};

struct LoweredKernel {
  std::string name;
  std::vector<LoweredBuffer> buffers;
  /// The shared memory that a block needs, and the most that the target allows.
  std::int64_t shared_bytes = 0;
  std::int64_t shared_limit = 0;
  /// The kernel IR after its passes, which says what the source's arguments are.
  std::string ir;
  std::string source;
};

/// `target` is "sm_90", "opencl", "x86-64-v3" or the like, and `origin` is what errors call the
/// text. A buffer with no constant bound is an error, as is a kernel too large for the target.
LoweredKernel lower(std::string_view text, const std::string& target,
                    const std::string& origin = "kernel");

}  // namespace braze
