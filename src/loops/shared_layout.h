#pragma once

#include <array>
#include <cstdint>

#include "loops/ir.h"

namespace braze::loops {

/// The alignment of the widest access.
inline constexpr std::int64_t shared_alignment = 16;

/// The bytes of a shared or local buffer that has been bounded.
std::int64_t bytes_of(const Buffer& buffer);

/// An index into a swizzled tile as a sum of three: whole periods of the pattern, whole lines of a
/// panel, and the rest.
std::array<Expr, 3> swizzle_parts(const Buffer& buffer, const Expr& index);

/// What the start of the block's shared memory must be a multiple of.
std::int64_t shared_memory_alignment(const Kernel& kernel);

/// Sets the offsets of the shared buffers, whose extents are constants, and the kernel's total.
///
/// Two buffers get the same bytes only if their contents are never needed together, and a barrier
/// always comes between the use of one and that of the other. A buffer whose block has ended may
/// still be read by a slower thread.
void lay_out_shared(Kernel& kernel);

}  // namespace braze::loops
