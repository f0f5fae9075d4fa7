// Each shape of tile is a variant, which holds where no later one is estimated to be faster. The
// first that holds is thus the fastest of all.
#include "schedule/warpgroup/rules.h"

#include <algorithm>
#include <array>
#include <memory>
#include <span>

#include "base/format.h"
#include "loops/matrix_instruction.h"
#include "schedule/formula/bias.h"
#include "schedule/matmul/consumers.h"
#include "schedule/matmul/fused.h"
#include "schedule/matmul/kernels.h"
#include "schedule/matmul/rules.h"
#include "schedule/tile/epilogue.h"
#include "schedule/warpgroup/boxes.h"
#include "schedule/warpgroup/shape.h"
#include "schedule/warpgroup/tf32.h"

namespace braze::schedule {
namespace {

using enum TileShape::Work;

/// Of some thirty, those that added most to the others over benchmarks/matmul_shapes.py.
constexpr auto shapes = std::to_array<TileShape>({
    {split, 16, 64, 1, 256, true}, {together, 16, 64, 1, 256, true},
    {split, 128, 128, 2},          {split, 64, 128},
    {together, 128, 256, 2},       {together, 128, 224, 2},
    {together, 128, 96, 2},        {together, 64, 32, 1, 256},
    {together, 64, 64, 1, 256},    {ping_pong, 256, 64},
    {ping_pong, 128, 64},          {ping_pong, 64, 64},
    {ping_pong, 64, 192},          {ping_pong, 64, 256},
    {ping_pong, 192, 128},         {ping_pong, 128, 160},
    {ping_pong, 128, 192},         {ping_pong, 128, 128},
    {ping_pong, 64, 128},
});
/// For 8-bit floats, whose sums take twice the registers. A warpgroup stops after each step to add
/// them up, and the tensor cores are kept busy by another that has the same tile.
constexpr auto promoting_shapes = std::to_array<TileShape>({
    {split, 128, 128, 2},
    {split, 64, 128},
    {together, 128, 192, 2},
    {together, 128, 128, 2},
    {together, 64, 64},
});
/// For f32, whose three sets of sums leave room for only narrow tiles. While one warpgroup splits
/// its operand, the others keep the tensor cores busy. Few rows are split ahead, and not the
/// weights.
constexpr auto tf32_shapes = std::to_array<TileShape>({
    {split, 32, 64, 1, 128, true},
    {split, 64, 128, 2, 128, true},
    {split, 96, 128, 2, 128, true},
    {together, 32, 64, 1, 128, true},
    {together, 64, 64, 1, 128, true},
    {together, 64, 128, 2, 128, true},
    {together, 96, 128, 2, 128, true},
    {split, 128, 96, 2},
    {together, 128, 128, 2, 64},
    {together, 128, 96, 2},
    {together, 128, 64, 2},
    {together, 64, 64},
});
/// For consumers that need whole rows, which are wider than any of those. Their epilogue is too
/// long for a tile that does not hide it.
constexpr auto clustered_shapes = std::to_array<TileShape>({
    {ping_pong, 64, 256, 1, 128, false, 4},
    {ping_pong, 128, 192, 1, 128, false, 4},
    {ping_pong, 64, 256, 1, 128, false, 2},
    {ping_pong, 128, 192, 1, 128, false, 2},
});
/// For convolutions of few filters.
constexpr auto sliding_shapes = std::to_array<TileShape>({
    {ping_pong, 128, 128, 1, 128, false, 1, true},
    {ping_pong, 128, 64, 1, 128, false, 1, true},
    {ping_pong, 256, 64, 1, 128, false, 1, true},
    {ping_pong, 256, 32, 1, 128, false, 1, true},
});

/// The last of each list also serves results whose rows are not whole vectors.
std::span<const TileShape> shapes_for(DType type) {
  if (type == f32) {
    return tf32_shapes;
  }
  return is_fp8(type) ? std::span<const TileShape>(promoting_shapes) : shapes;
}

/// The signals of all stages, and what the driver takes of a unit's shared memory for a block.
constexpr int reserved_bytes = 256 + 1024;
constexpr int max_stages = 12;

/// A right operand that is no larger stays in the L2 cache while rows of tiles pass over it.
constexpr int cached_bytes = 12 << 20;

/// With fewer steps, neither splitting k nor a tile whose epilogue is not hidden ever pays.
constexpr int long_steps = 12;

class Rules {
 public:
  Rules(const Anchored& group, Contraction plain, const device::Target& target,
        std::shared_ptr<const Consumers> consumers = nullptr)
      : group_(group),
        target_(target),
        instruction_(*warpgroup_instruction(group.operand_type(0), target)),
        consumers_(std::move(consumers)),
        plain_(consumers_ ? with_consumers(std::move(plain), *consumers_, target)
                          : std::move(plain)),
        lanes_(widest_results(plain_, has_runs_)) {}

  /// None holds where it is estimated to take `rival` or longer.
  std::vector<Variant> offer_all(const std::optional<Expr>& rival = std::nullopt) {
    // Consumers' own kernels store narrow runs far better than a tile's few warps do.
    const bool needs_vectors = consumers_ && consumers_->writes_elements();
    if (needs_vectors && lanes_ < plain_.epilogue.lanes) {
      return {};
    }

    const std::span<const TileShape> own = shapes_for(plain_.a.type);
    if (!needs_vectors && lanes_ > 1 && divisible(plain_.n, lanes_) != 1 &&
        (plain_.b.runs_along_k || is_tf32())) {
      least_time_ = rival;
      offer("unaligned warpgroups", own.back(), 1, 1);
    }
    least_time_ = rival;
    for (auto shape = own.rbegin(); shape != own.rend(); ++shape) {
      offer(shape->work == split ? "split warpgroups" : "warpgroups", *shape, lanes_, has_runs_);
    }
    if (consumers_ && needs_whole_rows(*consumers_) && own.data() == shapes.data()) {
      for (const TileShape& shape : clustered_shapes) {
        offer("clustered warpgroups", shape, lanes_, has_runs_);
      }
    }
    if (!consumers_ && own.data() == shapes.data()) {
      for (const TileShape& shape : sliding_shapes) {
        offer("sliding warpgroups", shape, lanes_, has_runs_);
      }
    }
    std::ranges::reverse(variants_);
    return std::move(variants_);
  }

  /// Of those that have been offered.
  const std::optional<Expr>& least_time() const { return least_time_; }

 private:
  bool is_tf32() const { return plain_.a.type == f32; }

  /// Before all that have been offered.
  void offer(const std::string& family, const TileShape& shape, int lanes, const Expr& has_runs) {
    const OperandViews views =
        views_of(is_tf32() ? with_split_operand(group_, shape.is_transposed) : group_,
                 shape.line_bytes, shape.slides);
    Expr needs = sym::all_of({views.condition, has_runs, is_tf32() ? suits_splitting(plain_) : 1,
                              equal(aligned_inputs(), 1),
                              group_.has_strides() || consumers_ ? equal(dense_flag(), 1) : 1});
    if (needs == 0 || !can_win(shape, views)) {
      return;
    }

    auto contraction = std::make_shared<Contraction>(
        with_views(is_tf32() ? with_split_operand(plain_, shape.is_transposed) : plain_, views));
    needs = both(needs, has_narrow_spans(*contraction));
    MatrixTiling tiling = tiling_of(shape, views.depth, lanes);
    Expr time = estimated_time(shape, *contraction, views.depth, target_);
    Expr suits_consumers = 1;
    if (consumers_) {
      suits_consumers = both(consumers_->needs, arrange_for(*consumers_, *contraction, tiling));
      needs = both(needs, suits_consumers);
      time = time + time_in_epilogue(shape, consumers_->reduces());
    }

    const Expr condition = both(needs, least_time_ ? less(time, *least_time_) : 1);
    tiling.stages = condition == 0 ? 0 : stages_for(shape, *contraction, tiling);
    if (tiling.stages < 2) {
      return;
    }
    least_time_ =
        least_time_ ? select(suits_consumers, min(time, *least_time_), *least_time_) : time;

    const MatmulLaunch launch = {
        needs, i32, 1, band_of(shape), usable_units(shape, target_), shape.work == ping_pong};
    const Expr parts = part_count(shape, *contraction, target_);
    std::function<Kernels()> build = [=, consumers = consumers_, target = target_] {
      if (consumers) {
        return matmul_with_consumers(*contraction, *consumers, tiling, launch, target);
      }
      return shape.work == split ? split_matmul(*contraction, tiling, launch, parts)
                                 : Kernels{{gpu_matmul(*contraction, tiling, launch)}};
    };
    if (is_tf32()) {
      build = [=, given = plain_] {
        return after_splitting(given, shape.is_transposed, needs, build());
      };
    }
    variants_.push_back(
        {.name = braze::format("{}{}{} {}x{}x{}", shape.is_transposed ? "transposed " : "", family,
                               consumers_ ? " with consumers" : "", shape.rows, shape.columns,
                               views.depth),
         .condition = condition,
         .build = build,
         .is_slow_to_compile = true,
         .estimated_time = select(needs, time, 0)});
  }

  bool can_transpose() const {
    return std::holds_alternative<MatmulSizes<Expr>>(group_.anchor) &&
           (is_tf32() || (is_half(plain_.a.type) && plain_.a.runs_along_k));
  }

  /// What the sizes' bounds show, so that a bundle holds no kernel that would never run.
  bool can_win(const TileShape& shape, const OperandViews& views) const {
    const bool is_one_instruction = shape.rows == shape.warpgroups * instruction_.m;
    const bool needs_long_sums =
        shape.work == split || (shape.warpgroups > 1 && !is_fp8(plain_.a.type) && !is_tf32());
    const bool is_deep = shape.line_bytes > bank_row_bytes;
    const int line_columns = bank_row_bytes / static_cast<int>(size_of(plain_.b.type));
    return !(consumers_ && (shape.is_transposed || shape.work == split)) &&
           (shape.is_transposed ? can_transpose() : plain_.a.runs_along_k || is_one_instruction) &&
           (!needs_long_sums ||
            less(views.boxes.steps(0) * shape.line_bytes, long_steps * bank_row_bytes) != 1) &&
           (!is_deep || views.depth * size_of(plain_.a.type) == shape.line_bytes) &&
           (shape.columns <= 128 || less_equal(plain_.n, 128) != 1) &&
           (plain_.b.runs_along_k || is_tf32() || shape.columns < line_columns ||
            shape.columns % line_columns == 0) &&
           shape.cluster <= target_.max_cluster_blocks && usable_units(shape, target_) > 0;
  }

  /// With one stage.
  MatrixTiling tiling_of(const TileShape& shape, int depth, int lanes) const {
    const auto [down, across] = shape.is_transposed ? std::pair(shape.columns, shape.rows)
                                                    : std::pair(shape.rows, shape.columns);
    return {.sums = loops::fragments_of(instruction_, down, across,
                                        shape.warpgroups * instruction_.warps, 1),
            .depth = depth,
            .stages = 1,
            .uses_tensor_cores = true,
            .result_lanes = lanes,
            .is_transposed = shape.is_transposed,
            .cluster = shape.cluster};
  }

  int stages_for(const TileShape& shape, const Contraction& contraction,
                 const MatrixTiling& tiling) const {
    const int teams = shape.work == ping_pong ? 2 : 1;
    const std::int64_t staging =
        shape.is_transposed
            ? transposed_staging_bytes(tiling)
            : staging_bytes(
                  tiling, shape.work == split ? compute_type(contraction.type) : contraction.type);
    const int mailboxes = shape.cluster > 1 ? mailbox_bytes(*consumers_, shape.cluster) : 0;
    return static_cast<int>(std::min<std::int64_t>(
        (target_.unit_shared_bytes - reserved_bytes - mailboxes - teams * staging) /
            pipeline_bytes(contraction, tiling),
        max_stages));
  }

  Expr band_of(const TileShape& shape) const {
    const Expr bytes = plain_.n * plain_.k * static_cast<int>(size_of(plain_.b.type));
    if (shape.cluster > 1) {
      return 1;
    }
    return shape.rows < 128 ? band_rows : select(less_equal(bytes, cached_bytes), 1, band_rows);
  }

  const Anchored& group_;
  const device::Target& target_;
  const device::MatrixInstruction& instruction_;
  /// Null unless it is a chain's.
  const std::shared_ptr<const Consumers> consumers_;
  /// With no boxes.
  const Contraction plain_;
  /// Where the results can be finished in runs of `lanes_`.
  Expr has_runs_ = 1;
  const int lanes_;

  /// The last first.
  std::vector<Variant> variants_;
  std::optional<Expr> least_time_;
};

}  // namespace

const device::MatrixInstruction* warpgroup_instruction(DType type, const device::Target& target) {
  const auto found =
      std::ranges::find_if(target.matrix_instructions, [&](const device::MatrixInstruction& each) {
        return each.operands == type && each.warps > 1;
      });
  return found != target.matrix_instructions.end() ? &*found : nullptr;
}

std::vector<Variant> warpgroup_variants(const Anchored& group, const device::Target& target) {
  return Rules(group, contraction_of(group, *as_matmul(group.anchor), target), target).offer_all();
}

std::vector<Variant> warpgroup_variants(const Chain& chain, const device::Target& target) {
  const Anchored& group = chain.group;
  const Contraction plain = contraction_of(group, *as_matmul(group.anchor), target);
  Chain unbiased = chain;
  if (plain.epilogue.bias) {
    take_bias(unbiased.group, &Anchored::Part::dense);
  }
  std::optional<Consumers> consumers =
      plain.n == result_width(group.anchor) ? place_consumers(unbiased) : std::nullopt;
  if (!consumers) {
    return {};
  }

  Rules alone(group, plain, target);
  if (alone.offer_all().empty()) {
    return {};
  }
  return Rules(group, plain, target, std::make_shared<const Consumers>(*std::move(consumers)))
      .offer_all(*alone.least_time() + time_apart(chain.consumers, group.type));
}

}  // namespace braze::schedule
