// Loops in which the host has nothing to decide: the trip count is known, and all steps launch the
// same kernels at the same sizes.
#pragma once

#include <optional>

#include "runtime/program.h"

namespace braze::runtime {

/// A view of one position along the first axis.
device::TensorView row_of(device::TensorView tensor, std::int64_t index);

/// Gives the loop's results, or does nothing if the body has control flow or changes the shapes
/// that it carries. The loop has no condition, no counter and at least one step. `sizes` are for
/// the body's first input.
std::optional<std::vector<device::TensorView>> run_if_steady(
    Session& session, const plan::ControlStep::Loop& loop, Callee& body,
    std::span<const std::int64_t> sizes, std::span<const device::TensorView> operands,
    std::int64_t steps);

}  // namespace braze::runtime
