#include "loops/passes.h"

#include "base/error.h"
#include "loops/dot_instruction.h"
#include "loops/shared_layout.h"
#include "loops/verify.h"

namespace braze::loops {

Kernel optimize(Kernel kernel, const device::Target& target) {
  verify(kernel);
  kernel = specialize_warps(std::move(kernel), target);
  kernel = lower_tiles(std::move(kernel), target);
  kernel = lower_dots(std::move(kernel), target);
  kernel = simplify(std::move(kernel));
  kernel = remove_dead_code(std::move(kernel));
  kernel = bound_buffers(std::move(kernel));
  return hoist_indices(std::move(kernel));
}

bool fits(const Kernel& kernel, const device::Target& target) {
  return kernel.threads <= target.max_block_threads &&
         kernel.cluster <= target.max_cluster_blocks &&
         kernel.shared_bytes <= target.block_shared_bytes;
}

void require_fit(const Kernel& kernel, const device::Target& target) {
  if (fits(kernel, target)) {
    return;
  }
  if (kernel.threads > target.max_block_threads) {
    fail(ErrorKind::unsupported, "kernel {} has {} threads in a block, and {} allows {}",
         kernel.name, kernel.threads, target.name, target.max_block_threads);
  }

  if (kernel.cluster > target.max_cluster_blocks) {
    fail(ErrorKind::unsupported, "kernel {} has {} blocks in a cluster, and {} allows {}",
         kernel.name, kernel.cluster, target.name, target.max_cluster_blocks);
  }

  std::vector<std::string> buffers;
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.space == Space::shared && buffer.extent != 0) {
      buffers.push_back(format("{}: {}[{}], {} bytes at {}", buffer.name, buffer.element,
                               buffer.extent, bytes_of(buffer), buffer.offset));
    }
  }
  fail(ErrorKind::unsupported, "kernel {} needs {} bytes of shared memory ({}), and {} allows {}",
       kernel.name, kernel.shared_bytes, join(buffers, "; "), target.name,
       target.block_shared_bytes);
}

}  // namespace braze::loops
