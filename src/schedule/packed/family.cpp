// Matmuls of 16-bit floats by packed weights, on tensor cores.
#include <algorithm>
#include <array>
#include <memory>

#include "base/format.h"
#include "loops/matrix_instruction.h"
#include "schedule/families.h"
#include "schedule/matmul/fused.h"
#include "schedule/matmul/kernels.h"
#include "schedule/matmul/rules.h"
#include "schedule/packed/expanded.h"
#include "schedule/tile/epilogue.h"
#include "schedule/tile/packed_weights.h"

namespace braze::schedule {
namespace {

using Box = Contraction::Boxes::Box;

struct Shape {
  int rows;
  int columns;
  int depth;
  int resident_blocks;
  bool is_for_small_weights = false;
};

/// For each number of rows, the fastest on an H100. While one warpgroup decodes, another
/// multiplies. Few rows are bound by memory, which gives codes sooner in lines of 128 bytes.
constexpr auto shapes = std::to_array<Shape>({
    {256, 128, 128, 1},
    {128, 128, 128, 1},
    {64, 64, 128, 3, true},
    {64, 128, 128, 2},
    {32, 64, 128, 4, true},
    {32, 128, 256, 2},
    {16, 64, 256, 4},
});

constexpr int usual_depth = 128;

/// Elements of weights so small that narrow tiles gain more, by needing fewer parts of k, than they
/// lose by reading the activations again.
constexpr int small_weights = 1 << 25;

/// A view's rows are whole vectors.
constexpr int vector_bits = 128;

/// The signals of all stages, what aligns the tiles, and what the driver takes for a block.
constexpr int reserved_bytes = 256 + 2 * 1024;
constexpr int max_stages = 8;

/// A shorter part of k saves less time than the launch that adds the parts takes.
constexpr int least_part = 1024;

/// From so many rows on, the weights' way through memory takes less time on an H100 than decoding
/// them for each tile does: in the plain main loop, and in registers unless that is quick.
constexpr int rows_for_expanding = 65;
constexpr int rows_for_expanding_any = 3072;

class Rules {
 public:
  Rules(const Anchored& group, const device::MatrixInstruction& instruction,
        const device::Target& target)
      : group_(group),
        instruction_(instruction),
        target_(target),
        plain_(contraction_of(group, *as_matmul(group.anchor), target)),
        needs_(sym::all_of({less(0, plain_.k), divisible(plain_.k, run_codes),
                            has_narrow_spans(plain_), equal(aligned_inputs(), 1),
                            group.has_strides() ? equal(dense_flag(), 1) : 1})),
        lanes_(widest_results(plain_, needs_)) {}

  std::vector<Variant> offer_all() && {
    if (!is_quick_to_decode(plain_)) {
      variants_ = expanded_variants(group_, rows_for_expanding_any, target_);
    }
    for (const Shape& shape : shapes) {
      offer(fitted(shape), &shape == &shapes.back());
    }
    return std::move(variants_);
  }

 private:
  const Quantized& format() const { return *plain_.b.quantized; }

  /// For a unit with less shared memory, steps get shorter, and then blocks fewer.
  Shape fitted(Shape shape) const {
    if (tiling_of(shape).stages < 2) {
      shape.depth = usual_depth;
    }
    while (tiling_of(shape).stages < 2 && shape.resident_blocks > 1) {
      --shape.resident_blocks;
    }
    return shape;
  }

  void offer(const Shape& shape, bool is_last) {
    const MatrixTiling tiling = tiling_of(shape);
    if (tiling.stages < 2) {
      return;
    }
    auto contraction = std::make_shared<Contraction>(plain_);
    contraction->boxes = boxes_of(tiling.depth);

    const int blocks = shape.resident_blocks * target_.compute_units;
    const Expr tiles = tile_count(plain_, shape.rows, shape.columns);
    const Expr steps = contraction->boxes->steps(0);
    const Expr wanted = max(1, min(blocks / tiles, plain_.k / least_part));
    const Expr parts = ceil_div(steps, ceil_div(steps, wanted));

    // Tiles of half the height serve where they cover under 4/5 as many rows, or where these leave
    // half of the units idle.
    const Expr fills =
        both(less_equal(8 * ceil_div(plain_.m, shape.rows), 5 * ceil_div(plain_.m, shape.rows / 2)),
             less_equal(target_.compute_units, 2 * tiles * parts));
    const Expr suits = sym::all_of(
        {needs_, is_last ? 1 : fills,
         shape.is_for_small_weights ? less_equal(plain_.n * plain_.k, small_weights) : 1});
    const MatmulLaunch launch = {needs_, i32, shape.resident_blocks, band_rows, blocks};
    add("split ", tiling, both(suits, less(1, parts)),
        [=] { return split_matmul(*contraction, tiling, launch, parts); });
    add("", tiling, suits, [=] { return Kernels{{gpu_matmul(*contraction, tiling, launch)}}; });
  }

  void add(const char* prefix, const MatrixTiling& tiling, const Expr& condition,
           std::function<Kernels()> build) {
    if (condition != 0) {
      variants_.push_back({.name = braze::format("{}packed weights {}x{}x{}", prefix, tiling.rows(),
                                                 tiling.columns(), tiling.depth),
                           .condition = condition,
                           .build = std::move(build),
                           .is_slow_to_compile = true});
    }
  }

  MatrixTiling tiling_of(const Shape& shape) const {
    MatrixTiling tiling = {.sums = loops::fragments_of(instruction_, shape.columns, shape.rows,
                                                       shape.columns / instruction_.m, 1),
                           .depth = std::min(shape.depth, bank_row_bytes * 8 / format().bits),
                           .uses_tensor_cores = true,
                           .result_lanes = lanes_,
                           .is_transposed = true};
    const std::int64_t room = target_.unit_shared_bytes / shape.resident_blocks - reserved_bytes -
                              transposed_staging_bytes(tiling);
    tiling.stages = static_cast<int>(
        std::min<std::int64_t>(room / packed_stage_bytes(plain_, tiling), max_stages));
    return tiling;
  }

  Contraction::Boxes boxes_of(int depth) const {
    const auto source = [](int buffer, const Expr& length, const Expr& rows, int in_step) {
      return [=](const Expr& /*batch*/, const Expr& row, const Expr& step) {
        return std::vector{Box{{buffer, 0, {length, rows}, {length}}, {step * in_step, row}}};
      };
    };
    const int bits = format().bits;
    return {[steps = ceil_div(plain_.k, depth)](const Expr& /*batch*/) { return steps; },
            source(std::get<int>(group_.operands[0]), plain_.k, plain_.m, depth),
            source(format().codes, format().blocks * format().block * bits / 8, plain_.n,
                   depth * bits / 8)};
  }

  const Anchored& group_;
  const device::MatrixInstruction& instruction_;
  const device::Target& target_;
  /// With no boxes.
  const Contraction plain_;
  Expr needs_;
  const int lanes_;
  std::vector<Variant> variants_;
};

bool is_decoded_in_registers(const Anchored& group) {
  const Quantized& format = *group.quantized_weights();
  return format.block % run_codes == 0 &&
         format.blocks * format.block * format.bits % vector_bits == 0 &&
         !std::get<MatmulSizes<Expr>>(group.anchor).a_transposed;
}

Family::Variants offer(const Anchored& group, const device::Target& target) {
  const auto& instructions = target.matrix_instructions;
  const auto instruction =
      std::ranges::find(instructions, group.type, &device::MatrixInstruction::operands);
  if (instruction == instructions.end() || !is_half(group.type) || group.operands.size() != 2 ||
      group.quantized_weights() == nullptr || !std::holds_alternative<int>(group.operands[0])) {
    return {};
  }
  return is_decoded_in_registers(group) ? Rules(group, *instruction, target).offer_all()
                                        : expanded_variants(group, rows_for_expanding, target);
}

}  // namespace

Family packed_family() {
  return {.anchored_variants = offer};
}

}  // namespace braze::schedule
