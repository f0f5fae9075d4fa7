#include "schedule/families.h"
#include "schedule/formula/table.h"
#include "schedule/matmul/fused.h"

namespace braze::schedule {
namespace {

using Matmul = MatmulSizes<Expr>;

/// In a batch of dense matrices.
Expr position(const Expr& batch, const Expr& rows, const Expr& columns) {
  return ((batch == 1 ? 0 : batch_index()) * rows + row_index()) * columns + column_index();
}

std::optional<Acceptance> accept(const Anchor& anchor, DType /*type*/,
                                 const device::Target& target) {
  // A CPU's kernel stages nothing, so it would compute an operand's element again for each tile.
  if (!std::holds_alternative<Matmul>(anchor) || target.is_cpu()) {
    return std::nullopt;
  }
  return Acceptance{.epilogue = Acceptance::Epilogue::fused, .operand_formulas = true};
}

Family::Variants offer(const Anchored& group, const device::Target& target) {
  const auto* matmul = std::get_if<Matmul>(&group.anchor);
  if (matmul == nullptr) {
    return {};
  }

  const auto& [batch, m, n, k, a_transposed, b_transposed] = *matmul;
  return fused_variants(
      group,
      {.name = "matmul",
       .batch = batch,
       .m = m,
       .n = n,
       .k = k,
       .a = {!a_transposed, a_transposed ? position(batch, k, m) : position(batch, m, k)},
       .b = {b_transposed, b_transposed ? position(batch, n, k) : position(batch, k, n)},
       .result_position = position(batch, m, n),
       .spans = {batch * m * k, batch * k * n, batch * m * n}},
      target);
}

}  // namespace

DType integer_operand_type(DType weights, DType given, const device::Target& target) {
  // x86 multiplies unsigned bytes by signed ones.
  return !target.is_cpu() ? given : weights == i8 ? u8 : i8;
}

Family matmul_family() {
  return {.acceptance = accept, .anchored_variants = offer};
}

}  // namespace braze::schedule
