// What the operations that read between the elements of a tensor share.
#pragma once

#include <optional>

#include "graph/ops/composites.h"

namespace braze::graph {

/// The weight of each tap, from 1 less its distance. `cubic` is the coefficient of Keys' kernel;
/// without it the kernel is linear. At every whole distance but 0, the weight is exactly 0.
Value kernel_weights(Value nearness, std::optional<double> cubic);

/// The taps within `radius` of a point, counted from the element at or before it.
Value tap_steps(Builder& builder, const sym::Expr& radius, DType type);

/// values * weights, where a value of weight 0 is not read, and so may be NaN or infinite.
Value weighted(Value values, Value weights);

}  // namespace braze::graph
