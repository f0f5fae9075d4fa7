// The passes that take a kernel from a schedule to an emitter. Each keeps what the kernel computes.
#pragma once

#include "device/target.h"
#include "loops/ir.h"

namespace braze::loops {

/// Verifies the kernel, and runs the passes below in their order.
Kernel optimize(Kernel kernel, const device::Target& target);

/// Where the target has tensor maps and all tiles are loaded from views, adds a warp that does
/// nothing but start those loads, as far ahead as the stages allow. The kernel's own threads wait
/// for each tile by a signal, and multiply asynchronously if their layouts allow it.
Kernel specialize_warps(Kernel kernel, const device::Target& target);

/// Turns pipelines and their copies into loops, with asynchronous copies where the target has them.
/// A multiplication stays if the target has an instruction for it, and otherwise becomes a loop of
/// multiply-adds. The passes that reason about indices need a kernel that has been through this.
Kernel lower_tiles(Kernel kernel, const device::Target& target);

/// Simplifies every index by what is known where it stands: the kernel's condition, the block's
/// threads, and the enclosing loops and branches. Loops that run at most once and branches that are
/// decided go, as do accesses that never happen. Named indices are replaced by what they name.
Kernel simplify(Kernel kernel);

/// Removes what no store to a global buffer depends on.
Kernel remove_dead_code(Kernel kernel);

/// Gives each shared and local buffer the least constant extent that can be proved enough, and lays
/// the shared ones out. A buffer with no such bound is an `invalid_argument` error.
Kernel bound_buffers(Kernel kernel);

/// Moves index arithmetic as far out as it can go, and names what is computed twice. What depends
/// on sizes alone goes to the host, and the kernel's sizes become p0, p1... in order of first use.
Kernel hoist_indices(Kernel kernel);

/// Whether the target has the threads and the shared memory that an optimized kernel asks for.
bool fits(const Kernel& kernel, const device::Target& target);

/// Unless it fits, throws `unsupported` with what the kernel asks for and the target's limit.
void require_fit(const Kernel& kernel, const device::Target& target);

}  // namespace braze::loops
