#include "schedule/families.h"
#include "schedule/matmul/fused.h"

namespace braze::schedule {
namespace {

/// A convolution takes no formulas for its operands, since each element of x lies in many windows.
std::optional<Acceptance> accept(const Anchor& anchor, DType /*type*/,
                                 const device::Target& /*target*/) {
  const bool is_matmul = std::holds_alternative<MatmulSizes<Expr>>(anchor);
  if (!is_matmul && !std::holds_alternative<ConvolutionSizes<Expr>>(anchor)) {
    return std::nullopt;
  }
  return Acceptance{.epilogue = Acceptance::Epilogue::fused, .operand_formulas = is_matmul};
}

Family::Variants offer(const Anchored& group, const device::Target& target) {
  const std::optional<AsMatmul> anchor = as_matmul(group.anchor);
  return anchor ? fused_variants(group, *anchor, target) : Family::Variants();
}

}  // namespace

Family matmul_family() {
  return {.acceptance = accept, .anchored_variants = offer};
}

}  // namespace braze::schedule
