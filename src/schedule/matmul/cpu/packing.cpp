#include "schedule/matmul/cpu/packing.h"

#include "base/dtype.h"
#include "base/format.h"

namespace braze::schedule::cpu::matmul {
namespace {

/// How many rows ahead to prefetch weights whose rows are too far apart for the hardware.
constexpr int rows_ahead = 12;
/// Elements that take a few times as long to pack as a thread does to wake.
constexpr int grain = 1 << 14;

/// Lane l of the result is lane l / n of the vector l % n.
Value zip(KernelBuilder& builder, std::vector<Value> vectors) {
  if (vectors[0].type.lanes == 1) {
    return builder.pack(std::move(vectors));
  }
  while (vectors.size() > 1) {
    const std::size_t half = vectors.size() / 2;
    const int lanes = vectors[0].type.lanes;
    std::vector<int> order;
    for (int lane = 0; lane < 2 * lanes; ++lane) {
      order.push_back(lane % 2 * lanes + lane / 2);
    }
    for (std::size_t i = 0; i < half; ++i) {
      vectors[i] = builder.permute(vectors[i], vectors[i + half], order);
    }
    vectors.resize(half);
  }
  return vectors[0];
}

}  // namespace

Packer::Packer(const WeightLayout& layout, const TileShape& tile, int depth, Signature& signature)
    : given_(layout), layout_(layout), tile_(tile), depth_(depth), signature_(signature) {
  const int whole = layout.runs_along_depth ? tile.lanes * depth : depth;
  layout_.length = signature.multiple(layout.length, whole);
  layout_.columns = signature.multiple(layout.columns, layout.runs_along_depth ? 1 : tile.width());
  layout_.matrix_stride = signature.size(layout.matrix_stride);
  layout_.segment_stride = signature.size(layout.segment_stride);
  layout_.stride = signature.size(layout.stride);
  padded_length_ = ceil_div(layout_.length, depth) * depth;
}

void Packer::pack(KernelBuilder& builder, const Panel& panel, const Expr& segment,
                  const Range& stretch, const loops::Access& to) const {
  const Expr from = panel.matrix * layout_.matrix_stride + segment * layout_.segment_stride;
  if (layout_.runs_along_depth) {
    transpose(builder, from, panel.left, stretch, to);
  } else {
    interleave(builder, from, panel.left, stretch, to);
  }
}

void Packer::transpose(KernelBuilder& builder, const Expr& from, const Expr& left,
                       const Range& stretch, const loops::Access& to) const {
  const int side = tile_.lanes * depth_;
  const bool is_whole = layout_.length.divisor() == side;
  builder.loop(0, tile_.width(), tile_.lanes, [&](const Expr& column) {
    builder.loop(stretch.begin, stretch.end, side, [&](const Expr& first) {
      std::vector<Value> square;
      for (int i = 0; i < tile_.lanes; ++i) {
        const Expr line = min(left + column + i, layout_.columns - 1) * layout_.stride;
        square.push_back(
            builder.load({layout_.buffer, from + line + first, 1,
                          is_whole ? std::nullopt : std::optional(layout_.length - first)},
                         side));
      }

      Expr step = first;
      for (const Value& vector : transpose_tile(builder, std::move(square))) {
        builder.store(
            {to.buffer, to.index + (step - stretch.begin) * tile_.width() + column * depth_,
             is_whole ? 1 : less(step, stretch.end)},
            vector);
        step = step + depth_;
      }
    });
  });
}

void Packer::interleave(KernelBuilder& builder, const Expr& from, const Expr& left,
                        const Range& stretch, const loops::Access& to) const {
  const auto line =
      line_bytes / static_cast<int>(size_of(builder.kernel().buffers[layout_.buffer].element));
  const bool is_whole = layout_.columns.divisor() == tile_.width();
  builder.loop(stretch.begin, stretch.end, depth_, [&](const Expr& step) {
    for (int column = 0; column < tile_.width(); column += tile_.lanes) {
      std::vector<Value> rows;
      for (int i = 0; i < depth_; ++i) {
        const Expr at = from + (step + i) * layout_.stride + left + column;
        rows.push_back(builder.load(
            {layout_.buffer, at,
             i == 0 || layout_.length.divisor() == depth_ ? 1 : less(step + i, layout_.length),
             is_whole ? std::nullopt : std::optional(layout_.columns - left - column)},
            tile_.lanes));
        if (column % line == 0) {
          builder.prefetch(layout_.buffer, at + rows_ahead * layout_.stride);
        }
      }
      builder.store(
          {to.buffer, to.index + (step - stretch.begin) * tile_.width() + column * depth_},
          zip(builder, std::move(rows)));
    }
  });
}

Kernels Packer::for_each_panel(
    const std::string& name, const std::function<void(KernelBuilder&, const Panel&)>& body) const {
  const Expr across = ceil_div(given_.columns, tile_.width());
  const Expr elements = given_.matrices * given_.segments * given_.length * given_.columns;
  const Expr blocks = min(given_.matrices * across, elements / grain + 1);

  return signature_.write(name, blocks, [&](KernelBuilder& builder) {
    const Expr in_matrix = signature_.count(across);
    const auto [first, last] = share_of(builder, signature_.size(given_.matrices * across));
    builder.loop(first, last, 1, [&](const Expr& number) {
      body(builder, {number / in_matrix, number % in_matrix * tile_.width(), number});
    });
  });
}

WeightLayout for_packing(WeightLayout layout) {
  layout.buffer = 1;
  return layout;
}

Packing packing_of(const WeightLayout& layout, DType type, const TileShape& tile, int depth) {
  const auto build = [layout = for_packing(layout), type, tile, depth] {
    Signature signature({type, type}, {});
    const Packer packer(layout, tile, depth, signature);
    const Expr segments = signature.size(layout.segments);
    return packer.for_each_panel("pack_weights", [&](KernelBuilder& builder, const Panel& panel) {
      builder.loop(0, segments, 1, [&](const Expr& segment) {
        packer.pack(builder, panel, segment, {0, packer.length()},
                    {0, (panel.number * segments + segment) * packer.length() * tile.width()});
      });
    });
  };

  const auto& [buffer, matrices, segments, length, columns, matrix_stride, segment_stride,
               runs_along_depth, stride] = layout;
  const Expr count = matrices * ceil_div(columns, tile.width()) * segments *
                     ceil_div(length, depth) * depth * tile.width();
  return {buffer, type, count,
          braze::format("{} panels of {}x{}x{} from [{}, {}, {}, {}] by {}, {}, {}, {}", type,
                        tile.vectors, tile.lanes, depth, matrices, segments, length, columns,
                        matrix_stride, segment_stride, runs_along_depth, stride),
          build};
}

}  // namespace braze::schedule::cpu::matmul
