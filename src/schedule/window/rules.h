#pragma once

#include <memory>

#include "schedule/variant.h"
#include "schedule/window/problem.h"

namespace braze::schedule {

/// It outlives the rules, for as long as a variant may still be built.
using SharedWindow = std::shared_ptr<const WindowProblem>;

/// Best first. `dense` is right where `is_dense` holds, and `strided` everywhere.
std::vector<Variant> gpu_window_variants(const SharedWindow& dense, const Expr& is_dense,
                                         const SharedWindow& strided, const device::Target& target);
std::vector<Variant> cpu_window_variants(const SharedWindow& dense, const Expr& is_dense,
                                         const SharedWindow& strided, const device::Target& target);

}  // namespace braze::schedule
