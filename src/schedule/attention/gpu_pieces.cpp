#include "schedule/attention/gpu_pieces.h"

#include "base/rounding.h"

namespace braze::schedule::attention {
namespace {

using enum ScalarOp;
using loops::BufferId;

/// The loads that a thread has in flight as it merges pieces.
constexpr int merged_at_once = 16;

}  // namespace

std::int64_t piece_pitch(const Problem& problem) {
  return round_up(problem.layout.values[0].size + 2, 4);
}

void store_piece_state(KernelBuilder& builder, const Problem& problem, const Expr& start,
                       const Expr& condition, RowState state) {
  const Expr end = start + problem.layout.values[0].size;
  builder.store({problem.first_scratch(), end, condition}, state.row_max);
  builder.store({problem.first_scratch(), end + 1, condition}, state.total);
}

Kernels::Scratch pieces_scratch(const Problem& problem, const Expr& pieces) {
  const graph::AttentionLayout& layout = problem.layout;
  return {f32, layout.batch * layout.heads * layout.rows * pieces * piece_pitch(problem)};
}

// A block for each row, and a thread for each of its elements.
loops::Kernel merging_kernel(const Problem& problem, const Expr& pieces, const Expr& condition) {
  const graph::AttentionLayout& layout = problem.layout;
  const HeadMatrix& result = layout.results[0];
  loops::Kernel kernel = problem.kernel("attention_merge", {f32});
  kernel.condition = condition;
  kernel.blocks = layout.batch * layout.heads * layout.rows;
  kernel.threads = static_cast<int>(result.size);
  kernel.index_type = i32;

  Scope scope(problem.scores.table, std::move(kernel));
  KernelBuilder& builder = scope.builder;
  const Expr position = loops::block_index();
  const Expr thread = loops::thread_index();

  // The sum, the row max and the total.
  const BufferId all = builder.allocate("all", loops::Space::local, f32, 3);
  for (int i = 0; i < 3; ++i) {
    builder.store({all, i}, number(builder, i == 1 ? lowest_row_max : 0));
  }
  builder.loop(0, pieces, merged_at_once, [&](const Expr& first) {
    const auto of_pieces = [&](const Expr& element) {
      std::vector<Value> values;
      for (int i = 0; i < merged_at_once; ++i) {
        const Expr piece = position * pieces + sym::min(first + i, pieces - 1);
        values.push_back(
            builder.load({problem.first_scratch(), piece * piece_pitch(problem) + element}));
      }
      return builder.pack(std::move(values));
    };
    const Value sums = of_pieces(thread);
    const Value row_maxes = of_pieces(result.size);
    const Value totals = of_pieces(result.size + 1);

    const Value before = builder.load({all, 1});
    const Value row_max = builder.apply(max, {before, builder.fold(max, row_maxes)});
    const auto power = [&](Value x) {
      return builder.apply(exp, {builder.apply(sub, {x, row_max})});
    };
    const Value rescales = power(row_maxes);
    const Value exists = builder.apply(
        less, {builder.index(first, i32, merged_at_once, 1), builder.index(pieces, i32)});
    for (const auto& [i, parts] : {std::pair(0, sums), std::pair(2, totals)}) {
      const Value terms = builder.apply(
          select, {exists, builder.apply(mul, {parts, rescales}), number(builder, 0)});
      builder.store({all, i}, builder.apply(fma, {builder.load({all, i}), power(before),
                                                  builder.fold(add, terms)}));
    }
    builder.store({all, 1}, row_max);
  });

  const Expr batch = position / layout.rows / layout.heads;
  const Expr head = position / layout.rows % layout.heads;
  const RowState state = {builder.load({all, 1}), builder.load({all, 2})};
  Site row = BatchScores(scope, problem, batch).row(head, position % layout.rows);
  const Value mean = Normalizer(builder, problem, row, state)(builder.load({all, 0}));
  builder.store({result.tensor, result.offset(batch, head, position % layout.rows) + thread},
                builder.cast(mean, problem.type));
  store_statistics(builder, problem, position, sym::equal(thread, 0), state);
  return std::move(builder).finish();
}

}  // namespace braze::schedule::attention
