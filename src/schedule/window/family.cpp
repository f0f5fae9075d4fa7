// Sliding windows: pools and depthwise convolutions, which are anchors, and stencils.
#include "schedule/families.h"
#include "schedule/window/rules.h"
#include "schedule/window/stencil.h"

namespace braze::schedule {
namespace {

Family::Variants stencils(const Formula& dense, const Formula& /*strided*/,
                          const device::Target& target) {
  return stencil_variants(dense, target);
}

/// It takes no formulas for its operands, since each element of x lies in several tiles.
std::optional<Acceptance> accept(const Anchor& anchor, DType /*type*/,
                                 const device::Target& /*target*/) {
  if (!std::holds_alternative<WindowSizes>(anchor)) {
    return std::nullopt;
  }
  return Acceptance{.epilogue = Acceptance::Epilogue::fused};
}

Family::Variants offer(const Anchored& group, const device::Target& target) {
  if (!std::holds_alternative<WindowSizes>(group.anchor)) {
    return {};
  }

  const auto variants = target.is_cpu() ? cpu_window_variants : gpu_window_variants;
  const auto dense = std::make_shared<const WindowProblem>(group, &Anchored::Part::dense, target);
  if (!group.has_strides()) {
    return variants(dense, 1, dense, target);
  }
  return variants(dense, equal(dense_flag(), 1),
                  std::make_shared<const WindowProblem>(group, &Anchored::Part::strided, target),
                  target);
}

}  // namespace

Family window_family() {
  return {.variants = stencils, .acceptance = accept, .anchored_variants = offer};
}

}  // namespace braze::schedule
