#include "schedule/matmul/cpu/winograd.h"

#include <array>

#include "schedule/lower/passes.h"
#include "schedule/matmul/cpu/lines.h"
#include "schedule/matmul/cpu/packing.h"

namespace braze::schedule::cpu::matmul {
namespace {

using Values = std::vector<Value>;
using Transform = Values (*)(KernelBuilder&, const Values&);

constexpr int box_side = 2;
constexpr int kernel_side = 3;
constexpr int patch_side = box_side + kernel_side - 1;
constexpr int patch_pixels = patch_side * patch_side;

Value plus(KernelBuilder& builder, Value a, Value b) {
  return builder.apply(ScalarOp::add, {a, b});
}

Value minus(KernelBuilder& builder, Value a, Value b) {
  return builder.apply(ScalarOp::sub, {a, b});
}

Values of_pixels(KernelBuilder& builder, const Values& x) {
  return {minus(builder, x[0], x[2]), plus(builder, x[1], x[2]), minus(builder, x[2], x[1]),
          minus(builder, x[1], x[3])};
}

Values of_taps(KernelBuilder& builder, const Values& w) {
  const Value half = builder.literal(Scalar::from_double(w[0].type.element, 0.5));
  const Value ends = plus(builder, w[0], w[2]);
  return {w[0], builder.apply(ScalarOp::mul, {plus(builder, ends, w[1]), half}),
          builder.apply(ScalarOp::mul, {minus(builder, ends, w[1]), half}), w[2]};
}

Values of_sums(KernelBuilder& builder, const Values& s) {
  return {plus(builder, s[0], plus(builder, s[1], s[2])),
          minus(builder, minus(builder, s[1], s[2]), s[3])};
}

/// Along the rows of a square and then down its columns. Elements are numbered row by row.
Values both_ways(KernelBuilder& builder, Transform transform, int side,
                 const std::function<Value(int)>& element) {
  std::vector<Values> rows;
  for (int i = 0; i < side; ++i) {
    Values row;
    for (int j = 0; j < side; ++j) {
      row.push_back(element(i * side + j));
    }
    rows.push_back(transform(builder, row));
  }

  const std::size_t new_side = rows[0].size();
  Values square(new_side * new_side);
  for (std::size_t j = 0; j < new_side; ++j) {
    Values column;
    for (const Values& row : rows) {
      column.push_back(row[j]);
    }
    column = transform(builder, column);
    for (std::size_t i = 0; i < new_side; ++i) {
      square[i * new_side + j] = column[i];
    }
  }
  return square;
}

/// Each element of a transformed patch is a segment, and has a plane.
class WinogradRows final : public Rows {
 public:
  WinogradRows(const Gemm& gemm, const Blocking& blocking, Signature& signature)
      : gemm_(gemm),
        blocking_(blocking),
        window_(with_any_images(window_of(gemm), signature)),
        staging_(gemm, blocking, signature, f32, patch_pixels,
                 blocking.most_rows * gemm.convolution.channels),
        phases_(gemm.convolution, {box_side, box_side}, signature),
        group_channels_(signature.size(gemm.length)) {
    window_.channels = signature.multiple(gemm.convolution.channels, staging_.lanes());
  }

  void stage(KernelBuilder& builder, const RowBlock& block) override {
    phases_.start_block(builder, blocking_);
    for_each_line(builder, window_, block, [&](const Line& line) {
      builder.loop(line.pixels.begin, line.pixels.end, 1, [&](const Expr& box) {
        phases_.note(builder, line, box);
        stage_patch(builder, line, box, start(builder, block, box + line.shift));
      });
    });
  }

  loops::BufferId buffer() const override { return staging_.buffer(); }

  Expr start(KernelBuilder& /*builder*/, const RowBlock& /*block*/,
             const Expr& row) const override {
    return staging_.slot() + row * window_.channels;
  }

  Part part(KernelBuilder& /*builder*/, const Expr& number) const override {
    return {number, 0, patch_pixels, [this, number](const Expr& segment) {
              return Segment{segment * staging_.plane() + number * group_channels_, segment};
            }};
  }

  int results_per_row() const override { return box_side * box_side; }

  void combine(KernelBuilder& builder, const RowSums& row) const override {
    const int lanes = gemm_.tile.lanes;
    Accumulator all(builder, Reducer::sum, f32, lanes);
    builder.loop(row.start, row.start + gemm_.tile.width(), lanes, [&](const Expr& column) {
      const auto plane = [&](int i) {
        return loops::Access{row.sums.buffer, column + i * row.sums.plane};
      };
      const Values box = both_ways(builder, of_sums, patch_side,
                                   [&](int i) { return builder.load(plane(i), lanes); });
      for (int i = 0; i < results_per_row(); ++i) {
        builder.store(plane(i), box[i]);
      }
      const Value upper = plus(builder, box[0], box[1]);
      all.add({plus(builder, upper, plus(builder, box[2], box[3]))});
    });

    // The transforms subtract an infinity from itself, and can overflow where no window does.
    const Value total = builder.fold(ScalarOp::add, all.partial().state[0]);
    const Value zero = minus(builder, total, total);
    builder.when(holds(builder, builder.apply(ScalarOp::not_equal, {zero, zero})),
                 [&] { sum_windows(builder, row); });
  }

  ResultRow result(KernelBuilder& builder, const RowBlock& /*block*/, const Part& /*part*/,
                   const Expr& row, const Expr& number) const override {
    return phases_.result(builder, row, number);
  }

 private:
  /// The box again, by the definition of a convolution, from the weights as they were given.
  void sum_windows(KernelBuilder& builder, const RowSums& row) const {
    const auto& [down, across] = std::tie(window_.axes[0], window_.axes[1]);
    const Expr line = at_least(builder, 0, row.row / across.output);
    const Expr image = at_least(builder, 0, line / down.output);
    const Expr top = at_least(builder, 0, line % down.output) * box_side - down.before;
    const Expr left = at_least(builder, 0, row.row % across.output) * box_side - across.before;

    const int taps = kernel_side * kernel_side;
    const int lanes = staging_.lanes();
    const auto originals = static_cast<loops::BufferId>(gemm_.group.buffers.size() - 1);
    const Expr results = (row.columns.end - row.columns.begin) * results_per_row();
    builder.loop(0, results, 1, [&](const Expr& number) {
      const Expr column = at_least(builder, 0, number / results_per_row());
      const Expr result = at_least(builder, 0, number % results_per_row());
      Accumulator sum(builder, Reducer::sum, f32, lanes);
      builder.loop(0, taps, 1, [&](const Expr& tap) {
        const Expr y =
            at_least(builder, -loops::opaque_limit, top + result / box_side + tap / kernel_side);
        const Expr x =
            at_least(builder, -loops::opaque_limit, left + result % box_side + tap % kernel_side);
        const Expr pixel = ((image * down.input + y) * across.input + x) * window_.channels +
                           row.group * group_channels_;
        const Expr weights = ((row.columns.begin + column) * taps + tap) * group_channels_;
        const Expr is_inside = sym::all_of(
            {less_equal(0, y), less(y, down.input), less_equal(0, x), less(x, across.input)});
        const Expr channels = at_least(builder, 0, is_inside * group_channels_);
        builder.loop(0, channels, lanes, [&](const Expr& channel) {
          const auto run = [&](loops::BufferId buffer, const Expr& first) {
            return builder.cast(
                builder.load({buffer, first + channel, 1, channels - channel}, lanes), f32);
          };
          const Value pixels = run(gemm_.left_buffer(), pixel);
          sum.add({builder.apply(ScalarOp::mul, {pixels, run(originals, weights)})});
        });
      });
      builder.store({row.sums.buffer, row.start + column + result * row.sums.plane},
                    builder.fold(ScalarOp::add, sum.partial().state[0]));
    });
  }

  void stage_patch(KernelBuilder& builder, const Line& line, const Expr& box,
                   const Expr& to) const {
    const Window::Axis& across = window_.axes.back();
    const Expr& channels = window_.channels;
    const int lanes = staging_.lanes();

    builder.loop(0, channels, lanes, [&](const Expr& channel) {
      const Values patch = both_ways(builder, of_pixels, patch_side, [&](int i) {
        const auto [first, exists] = line_under(window_, line, std::array{Expr(i / patch_side)});
        const Expr pixel = box * box_side + i % patch_side - across.before;
        const loops::Access access{
            gemm_.left_buffer(), (first + pixel) * channels + channel,
            sym::all_of({exists, less_equal(0, pixel), less(pixel, across.input)}),
            channels.divisor() == lanes ? std::nullopt : std::optional(channels - channel)};
        return builder.cast(builder.load(access, lanes), f32);
      });
      for (int i = 0; i < patch_pixels; ++i) {
        builder.store({buffer(), to + i * staging_.plane() + channel}, patch[i]);
      }
    });
  }

  const Gemm& gemm_;
  const Blocking& blocking_;
  Window window_;
  Staging staging_;
  Phases phases_;
  Expr group_channels_;
};

/// A few channels of all the taps are packed as usual, and then transformed.
Kernels transform_weights(const WeightLayout& layout, DType type, const TileShape& tile) {
  Signature signature({f32, type}, {});
  const Packer packer(layout, tile, 1, signature);
  const int chunk = tile.lanes * tile.width();

  return packer.for_each_panel("winograd_weights", [&](KernelBuilder& builder, const Panel& panel) {
    const loops::BufferId taps =
        builder.allocate("taps", loops::Space::local, type, kernel_side * kernel_side * chunk);
    builder.loop(0, packer.length(), tile.lanes, [&](const Expr& first) {
      const Range channels = {first,
                              at_least(builder, 1, min(first + tile.lanes, packer.length()))};
      builder.loop(0, kernel_side * kernel_side, 1, [&](const Expr& tap) {
        packer.pack(builder, panel, tap, channels, {taps, tap * chunk});
      });

      builder.loop(0, (channels.end - first) * tile.width(), tile.lanes, [&](const Expr& at) {
        const Values patch = both_ways(builder, of_taps, kernel_side, [&](int i) {
          return builder.cast(builder.load({taps, i * chunk + at}, tile.lanes), f32);
        });
        for (int i = 0; i < patch_pixels; ++i) {
          const Expr depth = (panel.number * patch_pixels + i) * packer.length() + first;
          builder.store({0, depth * tile.width() + at}, patch[i]);
        }
      });
    });
  });
}

}  // namespace

std::unique_ptr<Rows> winograd_rows(const Gemm& gemm, const Blocking& blocking,
                                    Signature& signature) {
  return std::make_unique<WinogradRows>(gemm, blocking, signature);
}

Packing winograd_packing(const Gemm& gemm) {
  const DType type = gemm.group.buffers[gemm.weights.buffer];
  const Packing plain = packing_of(gemm.weights, type, gemm.tile, 1);
  return {plain.buffer,
          f32,
          plain.count / gemm.weights.segments * patch_pixels,
          "winograd " + plain.description,
          [layout = for_packing(gemm.weights), type, tile = gemm.tile] {
            return transform_weights(layout, type, tile);
          },
          /*keeps_original=*/true};
}

}  // namespace braze::schedule::cpu::matmul
