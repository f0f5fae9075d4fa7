// The CPU kernels for groups with no reduction.
#pragma once

#include "schedule/cpu/kernels.h"

namespace braze::schedule::cpu {

/// For a nest along rows with no reduction. Each thread takes a run of elements.
Kernels pointwise(const Nest& nest, const Style& style);

/// For such a nest with one pass, no breaks and short rows. Every vector is masked, and if the rows
/// have a constant length, so are the masks.
Kernels masked(const Nest& nest, const Style& style);

/// For such a nest with one pass and no breaks, whose lanes read from columns of their own, as in a
/// Resize. Each vector goes down a strip of rows, which share the arithmetic that finds those.
Kernels strips(const Nest& nest, const Style& style);

/// For a nest with no reduction, of which the `transposed_reads` are consecutive down the rows.
Kernels transposed(const Nest& nest, const Style& style,
                   const std::vector<TermId>& transposed_reads);

}  // namespace braze::schedule::cpu
