// Matmuls and dense convolutions on a CPU.
#include <algorithm>
#include <numeric>

#include "base/format.h"
#include "loops/dot_instruction.h"
#include "schedule/families.h"
#include "schedule/matmul/cpu/kernel.h"
#include "schedule/matmul/cpu/packing.h"
#include "schedule/matmul/cpu/quantized.h"
#include "schedule/matmul/cpu/winograd.h"

namespace braze::schedule::cpu::matmul {
namespace {

std::vector<Packing> packings_of(const Gemm& gemm) {
  if (gemm.block > 0) {
    return quantized_packings(gemm);
  }
  if (gemm.method == Gemm::Method::winograd) {
    return {winograd_packing(gemm)};
  }
  return {packing_of(gemm.weights, gemm.group.buffers[gemm.weights.buffer], gemm.tile,
                     gemm.arithmetic.depth)};
}

/// Quantised weights that are not constants are packed on each call, into scratch.
Kernels kernels_of(const Gemm& gemm) {
  Kernels all = gemm_kernel(gemm);
  if (gemm.block == 0 || gemm.group.is_packed) {
    return all;
  }

  const auto next_buffer = [&] {
    return static_cast<int>(gemm.group.buffers.size() + all.scratch.size());
  };
  std::vector<int>& own = all.buffers.emplace_back(next_buffer());
  std::iota(own.begin(), own.end(), 0);
  for (const Packing& packing : packings_of(gemm)) {
    Kernels pack = packing.build();
    all.buffers.back()[packing.buffer] = next_buffer();
    all.buffers.insert(all.buffers.begin(), {next_buffer(), packing.buffer});
    all.kernels.insert(all.kernels.begin(), std::move(pack.kernels[0]));
    all.arguments.insert(all.arguments.begin(), std::move(pack.arguments[0]));
    all.scratch.push_back({packing.type, packing.count});
  }
  return all;
}

Variant variant_of(const Gemm& gemm, const Expr& condition) {
  const char* method = gemm.method == Gemm::Method::winograd ? "winograd"
                       : gemm.expands                        ? "expanded weights"
                       : gemm.folds                          ? "folded vectors"
                       : gemm.reads_in_place                 ? "unpacked weights"
                       : gemm.arithmetic.depth > 1           ? "dot products"
                                                             : "register tiles";
  return {braze::format("{} {}x{}", method, gemm.tile.rows, gemm.tile.width()), condition,
          [gemm] { return kernels_of(gemm); }};
}

/// Operands are stored, since rows are read in place and weights are packed from memory.
std::optional<Acceptance> accept(const Anchor& anchor, DType /*type*/,
                                 const device::Target& target) {
  const bool is_served = std::holds_alternative<MatmulSizes<Expr>>(anchor) ||
                         std::holds_alternative<ConvolutionSizes<Expr>>(anchor);
  if (!is_served || !target.is_cpu()) {
    return std::nullopt;
  }
  return Acceptance{.epilogue = Acceptance::Epilogue::fused, .keeps_sizes = true};
}

std::vector<Variant> offer(const Anchored& group, const device::Target& target) {
  const std::optional<Gemm> gemm = gemm_of(group, target);
  if (!gemm) {
    return {};
  }

  std::vector<Variant> variants;
  const auto add = [&](const std::optional<Gemm>& each, const Expr& condition) {
    if (each && condition != 0 && (variants.empty() || variants.back().condition != 1)) {
      variants.push_back(variant_of(*each, condition));
    }
  };
  add(for_one_row(*gemm, target), equal(gemm->rows, 1));
  add(for_few_rows(*gemm, target), less_equal(gemm->rows, few_rows));
  add(gemm, 1);
  return variants;
}

std::vector<Packing> offer_packings(const Anchored& group, const device::Target& target) {
  // A library would want the originals.
  const std::optional<Gemm> gemm = gemm_of(group, target);
  if (!gemm || !target.libraries.empty()) {
    return {};
  }

  std::vector<Packing> packings = packings_of(*gemm);
  const auto has_other_readers = [&](const Packing& packing) {
    return packing.buffer == gemm->left_buffer() ||
           (group.epilogue && std::ranges::count(group.epilogue->buffers, packing.buffer) != 0);
  };
  return std::ranges::any_of(packings, has_other_readers) ? std::vector<Packing>() : packings;
}

}  // namespace
}  // namespace braze::schedule::cpu::matmul

namespace braze::schedule {

DType integer_operand_type(DType weights, DType given, const device::Target& target) {
  const DType other = given == i8 ? u8 : i8;
  return !loops::has_dot(target, given, weights) && loops::has_dot(target, other, weights) ? other
                                                                                           : given;
}

Family cpu_matmul_family() {
  return {.acceptance = cpu::matmul::accept,
          .anchored_variants = cpu::matmul::offer,
          .packings = cpu::matmul::offer_packings};
}

}  // namespace braze::schedule
