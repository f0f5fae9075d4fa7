#include "schedule/tile/tf32.h"

#include <limits>

#include "loops/matrix_instruction.h"

namespace braze::schedule {
namespace {

using loops::BufferId;

constexpr std::int64_t head_mask = 0xffffe000;
constexpr std::int64_t half_of_last_place = 0x1000;
/// From here on, rounding up would overflow.
constexpr double greatest_head = 0x1.ffcp127;
/// It keeps a tail as far from the subnormals as its head is.
constexpr double tail_scale = 0x1p11;

constexpr int splitting_threads = 256;
constexpr int splitting_lanes = 4;

Value number(KernelBuilder& builder, double value) {
  return builder.literal(Scalar::from_double(f32, value));
}

Value is_below(KernelBuilder& builder, Value x, double limit) {
  return builder.apply(ScalarOp::less, {builder.apply(ScalarOp::abs, {x}), number(builder, limit)});
}

struct Parts {
  Value head;
  Value tail;
};

/// An infinity or a NaN is its own head.
Parts split(KernelBuilder& builder, Value x) {
  const auto bits = [&](std::int64_t value) {
    return builder.literal(Scalar::from_integer(u32, value));
  };
  const Value rounded =
      builder.apply(ScalarOp::add, {builder.bitcast(x, u32), bits(half_of_last_place)});
  // Arithmetic sets a NaN's first bit, which the mask leaves.
  const Value quiet = builder.bitcast(builder.apply(ScalarOp::sub, {x, number(builder, 1)}), u32);
  const Value chosen =
      builder.apply(ScalarOp::select, {is_below(builder, x, greatest_head), rounded, quiet});

  const Value head =
      builder.bitcast(builder.apply(ScalarOp::bit_and, {chosen, bits(head_mask)}), f32);
  const Value rest = builder.apply(ScalarOp::sub, {x, head});
  return {head, builder.apply(ScalarOp::mul, {rest, number(builder, tail_scale)})};
}

}  // namespace

loops::Kernel split_operand(const Contraction& contraction, bool is_a, loops::Kernel kernel) {
  const Contraction::Operand& operand = is_a ? contraction.a : contraction.b;
  const Expr& lines = is_a ? contraction.m : contraction.n;
  const Expr in_line = contraction.k / splitting_lanes;
  const Expr runs = contraction.batch * lines * in_line;
  const auto tails = static_cast<BufferId>(kernel.buffers.size() - 1);
  kernel.blocks = ceil_div(runs, splitting_threads);
  kernel.threads = splitting_threads;

  KernelBuilder builder(std::move(kernel));
  const Expr run = loops::block_index() * splitting_threads + loops::thread_index();
  builder.when(less(run, runs), [&] {
    // Neighbouring threads read neighbours.
    const Expr batch = run / in_line / lines;
    const Expr line = operand.runs_along_k ? run / in_line % lines : run % lines;
    const Expr k = (operand.runs_along_k ? run % in_line : run / lines % in_line) * splitting_lanes;

    std::vector<Value> elements;
    elements.reserve(splitting_lanes);
    for (int lane = 0; lane < splitting_lanes; ++lane) {
      elements.push_back(
          operand.load(builder, {batch, is_a ? line : k + lane, is_a ? k + lane : line}));
    }
    const auto [head, tail] = split(builder, builder.pack(std::move(elements)));
    const Expr place = (batch * lines + line) * contraction.k + k;
    builder.store({tails - 1, place}, head);
    builder.store({tails, place}, tail);
  });
  return std::move(builder).finish();
}

SplitProducts::SplitProducts(KernelBuilder& builder, BufferId sums, bool is_transposed)
    : builder_(builder),
      layout_(*builder.kernel().buffers[sums].fragments),
      is_transposed_(is_transposed),
      sums_(sums),
      corrections_(builder.allocate_fragments("corrections", f32, layout_)) {
  const Value zero = number(builder_, 0);
  for (int slot = 0; slot < layout_.slots(); ++slot) {
    builder_.store({corrections_, slot}, zero);
  }
}

void SplitProducts::add(BufferId whole, BufferId heads, BufferId tails) {
  const loops::TileLayout tile = loops::matrix_of({whole, 0, is_transposed_}, builder_.kernel());
  const int across = layout_.columns.threads;
  const loops::FragmentLayout own = {layout_.rows, {1, tile.columns / across, across, 1}};
  const BufferId own_heads = builder_.allocate_fragments("heads", f32, own);
  const BufferId own_tails = builder_.allocate_fragments("tails", f32, own);
  const Expr thread = loops::thread_index();
  for (int i = 0; i < own.rows.slots(); ++i) {
    for (int j = 0; j < own.columns.slots(); ++j) {
      const Expr place = tile.place(f32, own.row_of(thread, i), own.column_of(thread, j));
      const auto [head, tail] = split(builder_, builder_.load({whole, place}));
      builder_.store({own_heads, own.slot(i, j)}, head);
      builder_.store({own_tails, own.slot(i, j)}, tail);
    }
  }

  // Tensor cores round their sums toward 0, so they add up the heads' products of only one step.
  const BufferId partial = builder_.allocate_fragments("partial", f32, layout_);
  const auto multiply = [&](BufferId sums, BufferId left, BufferId right) {
    builder_.append({loops::MatrixMultiply{.sums = sums,
                                           .a = {left},
                                           .b = {right, 0, is_transposed_},
                                           .overwrites = sums == partial,
                                           .allows_tf32 = true}});
  };
  multiply(partial, own_heads, heads);
  multiply(corrections_, own_heads, tails);
  multiply(corrections_, own_tails, heads);
  promote(builder_, sums_, partial);
}

/// A correction that is not finite comes from an infinity or a NaN that the sum has already.
void SplitProducts::finish() {
  for (int slot = 0; slot < layout_.slots(); ++slot) {
    const Value sum = builder_.load({sums_, slot});
    const Value correction = builder_.load({corrections_, slot});
    const Value corrected =
        builder_.apply(ScalarOp::fma, {correction, number(builder_, 1 / tail_scale), sum});
    const Value is_finite = is_below(builder_, correction, std::numeric_limits<double>::infinity());
    builder_.store({sums_, slot}, builder_.apply(ScalarOp::select, {is_finite, corrected, sum}));
  }
}

}  // namespace braze::schedule
