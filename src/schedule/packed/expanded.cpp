#include "schedule/packed/expanded.h"

#include <memory>

#include "schedule/matmul/fused.h"
#include "schedule/matmul/rules.h"
#include "schedule/warpgroup/rules.h"

namespace braze::schedule {
namespace {

constexpr int threads = 256;
constexpr int lanes = 8;

/// Writes b, with lines along k, to the kernel's last buffer.
loops::Kernel expansion(const Contraction& contraction, loops::Kernel kernel) {
  const Expr in_line = contraction.k / lanes;
  const Expr runs = contraction.n * in_line;
  const auto expanded = static_cast<loops::BufferId>(kernel.buffers.size() - 1);
  kernel.blocks = ceil_div(runs, threads);
  kernel.threads = threads;
  kernel.index_type = i32;

  KernelBuilder builder(std::move(kernel));
  const Expr run = loops::block_index() * threads + loops::thread_index();
  builder.when(less(run, runs), [&] {
    builder.store({expanded, run * lanes},
                  contraction.b.load(builder, {0, run % in_line * lanes, run / in_line, lanes}));
  });
  return std::move(builder).finish();
}

}  // namespace

std::vector<Variant> expanded_variants(const Anchored& group, int least_rows,
                                       const device::Target& target) {
  if (warpgroup_instruction(group.type, target) == nullptr) {
    return {};
  }
  const auto given =
      std::make_shared<const Contraction>(contraction_of(group, *as_matmul(group.anchor), target));
  Anchored plain = group;
  plain.operands[1] = static_cast<int>(plain.buffers.size());
  plain.buffers.push_back(plain.type);

  loops::Kernel expander = kernel_taking("expand_weights", plain.buffers, plain.sizes);
  expander.condition =
      sym::all_of({has_narrow_spans(*given), less(0, given->k), divisible(given->k, lanes),
                   given->b.takes_runs(lanes), equal(aligned_inputs(), 1)});
  const Expr suits = sym::all_of({expander.condition, less_equal(least_rows, given->m),
                                  group.has_strides() ? equal(dense_flag(), 1) : 1});
  if (suits == 0) {
    return {};
  }

  std::vector<Variant> variants = warpgroup_variants(plain, target);
  for (Variant& variant : variants) {
    variant.name = "expanded " + variant.name;
    variant.condition = both(variant.condition, suits);
    variant.build = [given, expander, multiply = variant.build] {
      Kernels kernels = multiply();
      kernels.kernels.insert(kernels.kernels.begin(), expansion(*given, expander));
      kernels.scratch.insert(kernels.scratch.begin(), {given->type, given->n * given->k});
      return kernels;
    };
  }
  return variants;
}

}  // namespace braze::schedule
