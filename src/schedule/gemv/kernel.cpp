#include <algorithm>
#include <deque>
#include <utility>

#include "base/rounding.h"
#include "schedule/gemv/operand.h"
#include "schedule/gemv/results.h"
#include "schedule/gemv/weights.h"

namespace braze::schedule {
namespace {

/// Of the loop that adds up the warps' sums, so many loads are in flight at once.
constexpr int merge_unroll = 16;
/// On an H100, these leave each thread 128 registers.
constexpr int resident_threads = 512;

class GemvWriter {
 public:
  GemvWriter(const Gemv& gemv, const GemvTiling& tiling, const device::Target& target,
             loops::Kernel kernel)
      : gemv_(gemv), tiling_(tiling), target_(target), builder_(std::move(kernel)) {}

  loops::Kernel write() && {
    Results results(builder_, gemv_, tiling_);
    const Board board = share(multiply(results));
    results.finish([&](const Expr& result, Accumulator& total) {
      builder_.loop(
          0, board.parts, 1,
          [&](const Expr& part) {
            total.add({builder_.load({board.buffer, part * result_count() + result})});
          },
          std::min(board.parts, merge_unroll));
    });
    return std::move(builder_).finish();
  }

 private:
  /// In shared memory: so many sets of partial sums, each with all of the block's results.
  struct Board {
    loops::BufferId buffer;
    int parts;
  };

  int result_count() const { return tiling_.rows * tiling_.block_columns(); }
  Expr team_column() const { return tiling_.team.number() * tiling_.columns; }

  /// The thread's sums, row by row.
  std::vector<Value> multiply(Results& results) {
    const int steps = ceil_div(gemv_.runs(), tiling_.team.size);
    const auto run_at = [&](int step) { return step * tiling_.team.size + tiling_.team.member(); };
    const Expr column = results.column_at(team_column());
    std::deque<WeightRun> in_flight;
    const auto load = [&](int step) {
      if (step < steps) {
        in_flight.emplace_back(builder_, gemv_, column, tiling_.columns, run_at(step));
      }
    };

    for (int step = 0; step < tiling_.lead; ++step) {
      load(step);
    }
    StagedOperand operand(builder_, gemv_, tiling_, target_);
    // A large block has no registers for the consumers' inputs until it is done with the weights.
    const bool reads_early = tiling_.threads <= resident_threads;
    if (reads_early) {
      results.read_inputs();
    }
    operand.fill();

    std::vector sums(tiling_.rows, builder_.literal(Scalar::from_integer(f32, 0), tiling_.columns));
    for (int step = 0; step < steps; ++step) {
      std::vector<std::vector<Value>> rows;
      rows.reserve(tiling_.rows);
      for (int row = 0; row < tiling_.rows; ++row) {
        rows.push_back(operand.elements(row, run_at(step), less(run_at(step), gemv_.runs())));
      }
      in_flight.front().accumulate(rows, sums);
      in_flight.pop_front();
      load(step + tiling_.lead);
    }

    if (!reads_early) {
      results.read_inputs();
    }

    std::vector<Value> scalars;
    for (const Value& row : sums) {
      for (int column = 0; column < tiling_.columns; ++column) {
        scalars.push_back(builder_.lane(row, column));
      }
    }
    return scalars;
  }

  /// A reduce-scatter within each warp: two threads swap halves of their sums, so each round has
  /// half the shuffles of the one before.
  Board share(std::vector<Value> sums) {
    using enum ScalarOp;
    const Team& team = tiling_.team;
    const Expr thread = loops::thread_index();
    Expr first = 0;
    Expr posts = 1;
    int merged = 1;
    for (; merged < team.size && merged * team.stride < target_.warp_size; merged *= 2) {
      const int mask = merged * team.stride;
      const Expr side = thread / mask % 2;
      const int half = static_cast<int>(sums.size() / 2);
      if (half == 0) {
        sums[0] = builder_.apply(add, {sums[0], builder_.shuffle(sums[0], mask)});
        posts = both(posts, sym::equal(side, 0));
        continue;
      }

      const Value is_upper = builder_.index(side, boolean);
      for (int i = 0; i < half; ++i) {
        const Value kept = builder_.apply(select, {is_upper, sums[half + i], sums[i]});
        const Value given = builder_.apply(select, {is_upper, sums[i], sums[half + i]});
        sums[i] = builder_.apply(add, {kept, builder_.shuffle(given, mask)});
      }
      sums.erase(sums.begin() + half, sums.end());
      first = first + side * half;
    }

    const int parts = team.size / merged;
    const Board board = {
        builder_.allocate("sums", loops::Space::shared, f32, parts * result_count()), parts};
    for (int i = 0; i < std::ssize(sums); ++i) {
      const Expr own = first + i;
      const Expr result =
          own / tiling_.columns * tiling_.block_columns() + team_column() + own % tiling_.columns;
      builder_.store({board.buffer, team.member() / merged * result_count() + result, posts},
                     sums[i]);
    }
    builder_.barrier();
    return board;
  }

  const Gemv& gemv_;
  const GemvTiling& tiling_;
  const device::Target& target_;
  KernelBuilder builder_;
};

}  // namespace

loops::Kernel gemv_kernel(const Gemv& gemv, const GemvTiling& tiling, const Expr& condition,
                          const device::Target& target) {
  loops::Kernel kernel = gemv.contraction.kernel;
  kernel.condition = condition;
  kernel.blocks = tiling.column_blocks(gemv) *
                  (tiling.row_blocks == 1 ? 1 : ceil_div(gemv.contraction.m, tiling.rows));
  kernel.threads = tiling.threads;
  kernel.index_type = i32;
  // Several rows would otherwise take so many registers that a unit had only one block at a time.
  if (tiling.row_blocks > 1) {
    kernel.resident_blocks = std::max(resident_threads / tiling.threads, 1);
  }
  return GemvWriter(gemv, tiling, target, std::move(kernel)).write();
}

}  // namespace braze::schedule
