// Each shape of tile is a variant, which holds where no later one is estimated to be faster. The
// first that holds is thus the fastest of all.
#include "schedule/warpgroup/rules.h"

#include <algorithm>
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
#include "schedule/warpgroup/operands.h"
#include "schedule/warpgroup/shape.h"

namespace braze::schedule {
namespace {

using enum TileShape::Work;

/// The signals of all stages, and what the driver takes of a unit's shared memory for a block.
constexpr int reserved_bytes = 256 + 1024;
constexpr int max_stages = 12;

/// A right operand that is no larger stays in the L2 cache while rows of tiles pass over it.
constexpr int cached_bytes = 12 << 20;

/// With fewer steps, neither splitting k nor a tile whose epilogue is not hidden ever pays.
constexpr int long_steps = 12;

/// The time of a tile that does not fit. It leaves room for sums.
constexpr std::int64_t never = std::int64_t{1} << 60;

std::string family_of(const TileShape& shape) {
  return braze::format("{}{}{}{}warpgroups", shape.is_transposed ? "transposed " : "",
                       shape.work == split ? "split " : "", shape.cluster > 1 ? "clustered " : "",
                       shape.slides ? "sliding " : "");
}

class Rules {
 public:
  Rules(const Anchored& group, Contraction plain, const device::Target& target,
        std::span<const Strip> strips = {}, std::shared_ptr<const Consumers> consumers = nullptr)
      : group_(group),
        strips_(strips),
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

    const std::span<const TileShape> shapes = shapes_for(plain_.a.type);
    if (!needs_vectors && lanes_ > 1 && divisible(plain_.n, lanes_) != 1 &&
        TileOperands(group_, plain_, false).contraction().b.runs_along_k) {
      least_time_ = rival;
      offer("unaligned warpgroups", shapes.back(), 1, 1);
    }
    least_time_ = rival;
    for (auto shape = shapes.rbegin(); shape != shapes.rend(); ++shape) {
      offer(family_of(*shape), *shape, lanes_, has_runs_);
    }
    std::ranges::reverse(variants_);
    return std::move(variants_);
  }

  /// Of those that have been offered.
  const std::optional<Expr>& least_time() const { return least_time_; }

 private:
  /// Before all that have been offered.
  void offer(const std::string& family, const TileShape& shape, int lanes, const Expr& has_runs) {
    // Few rows of f32 are split ahead, from the operand itself.
    if (!suits_consumers(shape) || (shape.is_transposed && !strips_.empty())) {
      return;
    }
    const TileOperands operands(group_, plain_, shape.is_transposed);
    const OperandViews views = views_of(operands.group(), strips_, shape.line_bytes, shape.slides);
    if (views.condition == 0) {
      return;
    }
    const auto contraction =
        std::make_shared<const Contraction>(with_views(operands.contraction(), views));
    if (!can_multiply(shape, *contraction) || !can_win(shape, *contraction, views.depth)) {
      return;
    }

    MatrixTiling tiling = tiling_of(shape, views.depth, lanes);
    const Expr fits =
        consumers_ ? both(consumers_->needs, arrange_for(*consumers_, *contraction, tiling)) : 1;
    const Expr needs = sym::all_of(
        {fits, views.condition, operands.needs(), has_runs, has_narrow_spans(*contraction),
         equal(aligned_inputs(), 1),
         group_.has_strides() || consumers_ || !strips_.empty() ? equal(dense_flag(), 1) : 1});
    const Expr time = estimated_time(shape, *contraction, views.depth, target_) +
                      (consumers_ ? time_in_epilogue(shape, tiling.finishes_rows) : 0);
    const Expr condition = both(needs, least_time_ ? less(time, *least_time_) : 1);
    tiling.stages = condition == 0 ? 0 : stages_for(shape, *contraction, tiling);
    if (tiling.stages < 2) {
      return;
    }
    least_time_ = least_time_ ? min(select(fits, time, never), *least_time_) : time;

    const MatmulLaunch launch = {
        needs, i32, 1, band_of(shape), usable_units(shape, target_), shape.work == ping_pong};
    variants_.push_back(
        {.name = braze::format("{}{}{} {}x{}x{}", family, strips_.empty() ? "" : " from strips",
                               consumers_ ? " with consumers" : "", shape.rows, shape.columns,
                               views.depth),
         .condition = condition,
         .build = operands.prepared(needs, kernels_of(shape, contraction, tiling, launch)),
         .is_slow_to_compile = true,
         .estimated_time = select(needs, time, 0)});
  }

  std::function<Kernels()> kernels_of(const TileShape& shape,
                                      const std::shared_ptr<const Contraction>& contraction,
                                      const MatrixTiling& tiling,
                                      const MatmulLaunch& launch) const {
    if (consumers_) {
      return [=, consumers = consumers_, target = target_] {
        return matmul_with_consumers(*contraction, *consumers, tiling, launch, target);
      };
    }
    if (shape.work == split) {
      return [=, parts = part_count(shape, *contraction, target_)] {
        return split_matmul(*contraction, tiling, launch, parts);
      };
    }
    return [=] { return Kernels{{gpu_matmul(*contraction, tiling, launch)}}; };
  }

  /// Or their absence.
  bool suits_consumers(const TileShape& shape) const {
    if (shape.cluster > 1) {
      return consumers_ && needs_whole_rows(*consumers_) &&
             shape.cluster <= target_.max_cluster_blocks && usable_units(shape, target_) > 0;
    }
    return !consumers_ || !(shape.is_transposed || shape.work == split || shape.slides);
  }

  bool can_multiply(const TileShape& shape, const Contraction& contraction) const {
    if (shape.is_transposed) {
      return std::holds_alternative<MatmulSizes<Expr>>(group_.anchor) &&
             size_of(contraction.a.type) > 1 && contraction.a.runs_along_k;
    }
    return contraction.a.runs_along_k || shape.rows == shape.warpgroups * instruction_.m;
  }

  /// What the sizes' bounds show, so that a bundle holds no kernel that would never run.
  static bool can_win(const TileShape& shape, const Contraction& contraction, int depth) {
    const DType type = contraction.a.type;
    const int in_line = bank_row_bytes / static_cast<int>(size_of(type));
    const bool has_ping_pong =
        std::ranges::count(shapes_for(type), ping_pong, &TileShape::work) != 0;
    const bool needs_long_sums = shape.work == split || (shape.warpgroups > 1 && has_ping_pong);
    const bool has_short_sums =
        less(contraction.boxes->steps(0) * shape.line_bytes, long_steps * bank_row_bytes) == 1;
    const bool is_too_deep =
        shape.line_bytes > bank_row_bytes && depth * size_of(type) < shape.line_bytes;
    const bool is_too_wide = shape.columns > 128 && less_equal(contraction.n, 128) == 1;
    const bool has_broken_lines =
        !contraction.b.runs_along_k && shape.columns > in_line && shape.columns % in_line != 0;
    return !(needs_long_sums && has_short_sums) && !is_too_deep && !is_too_wide &&
           !has_broken_lines;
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
    if (shape.cluster > 1) {
      return 1;
    }
    const Expr bytes = plain_.n * plain_.k * static_cast<int>(size_of(plain_.b.type));
    return shape.rows < 128 ? band_rows : select(less_equal(bytes, cached_bytes), 1, band_rows);
  }

  const Anchored& group_;
  const std::span<const Strip> strips_;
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
  const Contraction plain = contraction_of(group, *as_matmul(group.anchor), target);
  return Rules(group, plain, target).offer_all(library_time(plain, target));
}

std::vector<Variant> warpgroup_variants(const Chain& chain, const device::Target& target) {
  const Anchored& group = chain.group;
  const Contraction plain = contraction_of(group, *as_matmul(group.anchor), target);
  std::optional<Consumers> consumers;
  if (!chain.consumers.empty()) {
    Chain unbiased = chain;
    if (plain.epilogue.bias) {
      take_bias(unbiased.group, &Anchored::Part::dense);
    }
    consumers = plain.n == result_width(group.anchor) ? place_consumers(unbiased) : std::nullopt;
    if (!consumers) {
      return {};
    }
  }

  Rules alone(group, plain, target);
  if (alone.offer_all().empty()) {
    return {};
  }
  Expr apart = *alone.least_time();
  if (!chain.strips.empty()) {
    Rules from_strips(group, plain, target, chain.strips);
    std::vector<Variant> variants = from_strips.offer_all(apart + time_to_join(group));
    if (!consumers) {
      return variants;
    }
    apart = *from_strips.least_time();
  }
  return Rules(group, plain, target, chain.strips,
               std::make_shared<const Consumers>(*std::move(consumers)))
      .offer_all(apart + time_apart(chain.consumers, group.type));
}

}  // namespace braze::schedule
