#include "schedule/matmul/rules.h"

#include <algorithm>
#include <memory>

#include "base/format.h"
#include "loops/matrix_instruction.h"
#include "schedule/formula/indexing.h"
#include "schedule/matmul/kernels.h"

namespace braze::schedule {
namespace {

/// More lanes than this cost more registers than they save instructions.
constexpr int max_lanes = 8;

/// Those of an NVIDIA multiprocessor, which hold three blocks whose threads have 64 sums.
constexpr int ample_registers = 65536;

/// The most lanes, up to these, that runs along an extent can ever have. Adds what they need of the
/// sizes to `needs`.
int widest_run(int lanes, const Expr& extent, const Contraction::RunCondition& takes, Expr& needs) {
  for (; lanes > 1; lanes /= 2) {
    if (const Expr need = both(divisible(extent, lanes), takes(lanes)); need != 0) {
      needs = sym::all_of({needs, need, equal(aligned_inputs(), 1), equal(aligned_outputs(), 1)});
      return lanes;
    }
  }
  return 1;
}

/// Each thread keeps `down` by `across` sums, in squares of up to 4 by 4. A warp of 4 by 8 threads
/// then reads its operands from different banks.
MatrixTiling in_registers(int rows, int columns, int depth, int down, int across) {
  const auto spread = [](int extent, int slots, int most_threads) {
    const int run = std::min(slots, 4);
    const int threads = std::min(extent / slots, most_threads);
    return loops::Spread{extent / slots / threads, slots / run, threads, run};
  };
  return {{spread(rows, down, 4), spread(columns, across, 8)}, depth};
}

/// The tilings, and the numbers of tiles from which each is the fastest, were measured on an H100.
class Rules {
 public:
  Rules(const Contraction& contraction, const device::Target& target)
      : contraction_(std::make_shared<const Contraction>(contraction)), target_(target) {}

  std::vector<Variant> offer_all() && {
    const auto& instructions = target_.matrix_instructions;
    const auto instruction =
        std::ranges::find(instructions, contraction_->a.type, &device::MatrixInstruction::operands);
    if (instruction != instructions.end() && instruction->warps == 1) {
      offer_tensor_cores(*instruction);
    } else {
      offer_register_tiles();
    }
    offer_wide_indices();
    return std::move(variants_);
  }

 private:
  void offer_tensor_cores(const device::MatrixInstruction& instruction) {
    // The depths are those of 16-bit operands. Bytes have twice as many in the same lines.
    const auto square = [&](int side, int depth, int stages) {
      return MatrixTiling{loops::fragments_of(instruction, side, side, 2, 2),
                          depth * 2 / operand_bytes(), stages, true};
    };

    // Two blocks on a unit hide each other's barriers and epilogues.
    constexpr int resident_blocks = 2;
    MatrixTiling large = square(128, 64, 3);
    if (resident_blocks * pipeline_bytes(*contraction_, large) >= target_.unit_shared_bytes) {
      large.depth /= 2;
    }
    const MatrixTiling medium = square(64, 64, 3);
    // 8-bit floats have two sets of sums.
    if (!is_fp8(instruction.operands)) {
      offer_runs("tensor cores", large, both(fills(large, 1), is_used(large)), resident_blocks);
    }
    offer_runs("tensor cores", medium, fills(medium, 1));
    offer_runs("tensor cores", square(32, 128, 4), 1);
    offer("unaligned tensor cores", square(64, 32, 2), 1, 1);
  }

  int operand_bytes() const { return static_cast<int>(size_of(contraction_->a.type)); }

  void offer_register_tiles() {
    // Where registers are not known to be many, a thread keeps no more than 16 sums.
    const bool has_registers =
        target_.unit_registers >= ample_registers && size_of(contraction_->type) <= 4;
    const MatrixTiling large = in_registers(128, 64, 16, 8, 8);
    const MatrixTiling medium = in_registers(64, 64, 16, has_registers ? 8 : 4, 4);
    const MatrixTiling small = in_registers(32, 32, 16, 4, 4);
    const Expr suits_medium = both(fills(medium, 2), is_used(medium));

    if (has_registers) {
      offer_runs("register tiles", large, both(fills(large, 2.5), is_used(large)));
    }
    offer_runs("register tiles", medium, suits_medium);
    offer_runs("register tiles", small, fills(small, 2));
    offer_runs("register tiles", in_registers(32, 32, 32, 4, 2), 1);
    offer("unaligned register tiles", medium, 1, suits_medium);
    offer("unaligned register tiles", small, 1, fills(small, 2));
  }

  /// The general variant has one sum for each thread, which compiles soonest.
  void offer_wide_indices() {
    const int threads = target_.max_block_threads;
    const int side = threads >= 256 ? 16 : threads >= 64 ? 8 : 4;
    const MatrixTiling huge = in_registers(4 * side, 4 * side, 16, 4, 4);
    const MatmulLaunch launch = {.most_blocks = target_.max_grid[0]};
    add_if_it_fits("huge", huge, launch,
                   both(negation(has_narrow_spans(*contraction_)), is_used(huge)));
    add("general", in_registers(side, side, 16, 1, 1), launch, 1);
  }

  /// Whether there are that many tiles for each compute unit.
  Expr fills(const MatrixTiling& tiling, double tiles) const {
    return less_equal(static_cast<std::int64_t>(tiles * target_.compute_units),
                      tile_count(*contraction_, tiling.rows(), tiling.columns()));
  }

  /// Whether at least three quarters of the tiles' rows, and of their columns, are in the result.
  Expr is_used(const MatrixTiling& tiling) const {
    const auto along = [](const Expr& extent, int side) {
      return less_equal(3 * ceil_div(extent, side) * side, 4 * extent);
    };
    return both(along(contraction_->m, tiling.rows()), along(contraction_->n, tiling.columns()));
  }

  /// With the widest runs that the sizes can ever allow.
  void offer_runs(const std::string& family, MatrixTiling tiling, const Expr& suits,
                  int resident_blocks = 0) {
    const Contraction& contraction = *contraction_;
    Expr needs = 1;
    const auto of_operand = [&](const Contraction::Operand& operand, int side, const Expr& extent) {
      const int in_vector = target_.vector_bytes / operand_bytes();
      // Bytes that are copied as they are take no registers.
      const int most = tiling.uses_tensor_cores && operand.runs_along_k ? in_vector : max_lanes;
      const int for_each_thread = side * tiling.depth / tiling.sums.threads();
      return widest_run(std::min({in_vector, most, for_each_thread}),
                        operand.runs_along_k ? contraction.k : extent, operand.takes_runs, needs);
    };

    tiling.a_lanes = of_operand(contraction.a, tiling.rows(), contraction.m);
    tiling.b_lanes = of_operand(contraction.b, tiling.columns(), contraction.n);
    tiling.result_lanes = widest_results(contraction, needs);
    offer(family, tiling, needs, suits, resident_blocks);
  }

  /// With 32-bit indices. The kernel is right where `needs` holds, and chosen where both do.
  void offer(const std::string& family, const MatrixTiling& tiling, const Expr& needs,
             const Expr& suits, int resident_blocks = 0) {
    const Expr tiles = tile_count(*contraction_, tiling.rows(), tiling.columns());
    const Expr is_right = sym::all_of(
        {needs, has_narrow_spans(*contraction_), less_equal(tiles, target_.max_grid[0])});
    // Small tiles are for small operands, and their blocks too short to pay for the divisions.
    const int band = tiling.rows() >= 64 ? band_rows : 1;
    add_if_it_fits(family, tiling, {is_right, i32, resident_blocks, band}, both(is_right, suits));
  }

  /// In less shared memory than the limit, since NVIDIA's OpenCL takes a few bytes for itself.
  void add_if_it_fits(const std::string& family, MatrixTiling tiling, const MatmulLaunch& launch,
                      const Expr& condition) {
    const int least_depth = tiling.uses_tensor_cores ? 32 / operand_bytes() : 8;
    while (pipeline_bytes(*contraction_, tiling) >= target_.block_shared_bytes) {
      if (tiling.stages > 2) {
        --tiling.stages;
      } else if (tiling.depth > least_depth) {
        tiling.depth /= 2;
      } else {
        return;
      }
    }
    if (condition != 0 && tiling.sums.threads() <= target_.max_block_threads) {
      add(braze::format("{} {}x{}x{}", family, tiling.rows(), tiling.columns(), tiling.depth),
          tiling, launch, condition);
      variants_.back().is_slow_to_compile = true;
    }
  }

  void add(std::string name, const MatrixTiling& tiling, const MatmulLaunch& launch,
           const Expr& condition) {
    variants_.push_back({std::move(name), condition, [contraction = contraction_, tiling, launch] {
                           return Kernels{{gpu_matmul(*contraction, tiling, launch)}};
                         }});
  }

  /// It outlives the rules, for as long as a variant may still be built.
  std::shared_ptr<const Contraction> contraction_;
  const device::Target& target_;
  std::vector<Variant> variants_;
};

}  // namespace

Expr has_narrow_spans(const Contraction& contraction) {
  Expr holds = 1;
  for (const Expr& span : contraction.spans) {
    holds = both(holds, less_equal(span, max_narrow_span));
  }
  return holds;
}

int widest_results(const Contraction& contraction, Expr& needs) {
  const Contraction::Epilogue& epilogue = contraction.epilogue;
  return widest_run(std::min(epilogue.lanes, max_lanes), contraction.n, epilogue.takes_runs, needs);
}

std::vector<Variant> contraction_variants(const Contraction& contraction,
                                          const device::Target& target) {
  return Rules(contraction, target).offer_all();
}

}  // namespace braze::schedule
