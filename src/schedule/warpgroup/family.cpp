// Matmuls and convolutions for targets whose warpgroups multiply tiles that tensor maps load. They
// come before the libraries, which serve while they compile.
#include "schedule/families.h"
#include "schedule/warpgroup/rules.h"

namespace braze::schedule {
namespace {

bool serves(const Anchor& anchor, DType type, const device::Target& target) {
  return warpgroup_instruction(type, target) != nullptr &&
         (std::holds_alternative<MatmulSizes<Expr>>(anchor) ||
          std::holds_alternative<ConvolutionSizes<Expr>>(anchor));
}

std::optional<Acceptance> accept(const Anchor& anchor, DType type, const device::Target& target) {
  // Sums of i32 are nearly always those of bytes.
  if (!serves(anchor, type == i32 ? i8 : type, target)) {
    return std::nullopt;
  }
  return Acceptance{.epilogue = Acceptance::Epilogue::fused,
                    .bias = type != i32 && std::holds_alternative<MatmulSizes<Expr>>(anchor),
                    // The residual is little beside the work of a matmul of f32.
                    .residual = is_half(type),
                    .consumers = true,
                    .strips = true};
}

Family::Variants offer(const Anchored& group, const device::Target& target) {
  if (!serves(group.anchor, group.operand_type(0), target)) {
    return {};
  }
  return warpgroup_variants(group, target);
}

Family::Variants offer_chained(const Chain& chain, const device::Target& target) {
  if (chain.is_for_few_rows || !serves(chain.group.anchor, chain.group.operand_type(0), target)) {
    return {};
  }
  return warpgroup_variants(chain, target);
}

}  // namespace

Family warpgroup_family() {
  return {.acceptance = accept, .anchored_variants = offer, .chained_variants = offer_chained};
}

}  // namespace braze::schedule
