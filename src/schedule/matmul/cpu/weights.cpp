#include "schedule/matmul/cpu/weights.h"

#include <algorithm>

#include "base/dtype.h"

namespace braze::schedule::cpu::matmul {
namespace {

/// What memory delivers while a few reads are under way.
constexpr int stream_ahead_bytes = 4096;
/// The same, in rows of weights that are too far apart for the hardware to follow.
constexpr int unpacked_rows_ahead = 4;

/// Each lane takes the channels of its own group, one after another.
void add_joined_groups(KernelBuilder& builder, const Gemm& gemm, const Tile& tile, const Expr& a,
                       const loops::Access& b, const RegisterTile& sums) {
  const int lanes = gemm.tile.lanes;
  const auto channels = static_cast<int>(gemm.length.value());
  std::vector<Value> weights;
  weights.reserve(channels);
  for (int channel = 0; channel < channels; ++channel) {
    weights.push_back(builder.cast(builder.load({b.buffer, b.index + channel * lanes}, lanes),
                                   gemm.arithmetic.b));
  }

  for (int channel = 0; channel < channels; ++channel) {
    std::vector<int> own(lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      own[lane] = lane / channels * channels + channel;
    }
    const auto factor = [&](int row) {
      const Value pixel = builder.load({tile.buffer, tile.starts[row] + a}, lanes);
      return builder.permute(pixel, pixel, own);
    };
    sums.add(factor, {&weights[channel], 1});
  }
}

/// One step along a segment.
struct Step {
  /// From the start of the stretch.
  Expr along;
  /// The elements that are left, if they may not fill the step.
  std::optional<Expr> rest;
};

/// Multiplies the slice's stretch of one segment. `weights_of` gives a step's for each vector.
void add_steps(KernelBuilder& builder, const Gemm& gemm, const Slice& slice, const Segment& segment,
               const Tile& tile, const RegisterTile& sums,
               const std::function<Value(const Step&, int vector)>& weights_of) {
  // The loop's variable includes the segment's offset, so that each row keeps one address.
  const int depth = gemm.arithmetic.depth;
  const Expr first = at_least(builder, 0, segment.offset + slice.stretch.begin);
  const Expr end = first + slice.length();
  builder.loop(first, end, depth, [&](const Expr& at) {
    const Step step{at - first,
                    divisible(gemm.length, depth) == 1 ? std::nullopt : std::optional(end - at)};
    std::vector<Value> weights;
    weights.reserve(gemm.tile.vectors);
    for (int vector = 0; vector < gemm.tile.vectors; ++vector) {
      weights.push_back(builder.cast(weights_of(step, vector), gemm.arithmetic.b));
    }
    const auto factor = [&](int row) {
      return builder.load({tile.buffer, tile.starts[row] + at, 1, step.rest}, depth);
    };
    sums.add(factor, weights);
  });
}

/// The same for weights in the packed order, which start at `b`.
void add_segment(KernelBuilder& builder, const Gemm& gemm, const Slice& slice,
                 const Segment& segment, const Tile& tile, const loops::Access& b,
                 const RegisterTile& sums, const Lookahead* lookahead = nullptr) {
  if (gemm.joins_groups) {
    add_joined_groups(builder, gemm, tile, segment.offset + slice.panel.left, b, sums);
    return;
  }

  const int elements = gemm.tile.lanes * gemm.arithmetic.depth;
  add_steps(builder, gemm, slice, segment, tile, sums, [&](const Step& step, int vector) {
    const Value weights = builder.load(
        {b.buffer, b.index + step.along * gemm.tile.width() + vector * elements}, elements);
    if (lookahead != nullptr && vector + 1 == gemm.tile.vectors) {
      lookahead->prefetch(builder, step.along);
    }
    return weights;
  });
}

void for_each_segment(KernelBuilder& builder, const Slice& slice,
                      const std::function<void(const Expr&, const Segment&)>& body) {
  builder.loop(slice.segments.begin, slice.segments.end, 1,
               [&](const Expr& number) { body(number, slice.part.segment(number)); });
}

class PackedWeights final : public Weights {
 public:
  PackedWeights(const Gemm& gemm, const Blocking& blocking, Signature& signature) : gemm_(gemm) {
    const bool is_transformed = gemm.method == Gemm::Method::winograd;
    if (is_transformed) {
      signature.retype(gemm.weights.buffer, gemm.arithmetic.b);
    }
    const Expr segments = is_transformed ? gemm.segments : gemm.weights.segments;
    const Expr length = gemm.in_whole_steps(gemm.length);
    const Expr panel = segments * length * gemm.tile.width();
    length_ = signature.size(length);
    panel_ = signature.size(panel);
    total_ = signature.size(gemm.weights.matrices * gemm.panels() * panel);
    slice_ = signature.size(blocking.slice_segments * min(blocking.slice_length, length) *
                            gemm.tile.width());
  }

  void multiply(KernelBuilder& builder, const Slice& slice, const Tile& tile,
                const RegisterTile& sums) const override {
    for_each_segment(builder, slice, [&](const Expr& /*number*/, const Segment& segment) {
      const Expr within = (segment.tap * length_ + slice.stretch.begin) * gemm_.tile.width();
      const loops::Access first{gemm_.weights.buffer,
                                at_least(builder, 0, slice.panel.number * panel_ + within)};
      const Lookahead lookahead(builder, gemm_, tile, first, slice.length(), slice_, total_);
      add_segment(builder, gemm_, slice, segment, tile, first, sums, &lookahead);
    });
  }

 private:
  const Gemm& gemm_;
  /// In elements: of a column in a segment, of a panel, of them all, and of a slice.
  Expr length_;
  Expr panel_;
  Expr total_;
  Expr slice_;
};

class LocalWeights final : public Weights {
 public:
  LocalWeights(const Gemm& gemm, const Blocking& blocking, DType type, FillPanel fill)
      : gemm_(gemm), blocking_(blocking), type_(type), fill_(std::move(fill)) {}

  void fetch(KernelBuilder& builder, const Slice& slice) override {
    buffer_ = builder.allocate("panel", loops::Space::local, type_,
                               blocking_.slice_limit * gemm_.tile.width());
    for_each_segment(builder, slice, [&](const Expr& number, const Segment& segment) {
      fill_(builder, slice, segment, place_of(slice, number));
    });
  }

  void multiply(KernelBuilder& builder, const Slice& slice, const Tile& tile,
                const RegisterTile& sums) const override {
    for_each_segment(builder, slice, [&](const Expr& number, const Segment& segment) {
      add_segment(builder, gemm_, slice, segment, tile, place_of(slice, number), sums);
    });
  }

 private:
  loops::Access place_of(const Slice& slice, const Expr& segment) const {
    const Expr length = gemm_.folds ? gemm_.in_whole_steps(slice.length()) : slice.length();
    return {buffer_, (segment - slice.segments.begin) * length * gemm_.tile.width()};
  }

  const Gemm& gemm_;
  const Blocking& blocking_;
  DType type_;
  FillPanel fill_;
  loops::BufferId buffer_ = 0;
};

/// A matmul's, read where they lie. Columns past the last are zeros, or repeat it.
class UnpackedWeights final : public Weights {
 public:
  UnpackedWeights(const Gemm& gemm, Signature& signature)
      : gemm_(gemm),
        columns_(signature.count(gemm.columns())),
        matrix_stride_(signature.size(gemm.weights.matrix_stride)),
        stride_(signature.size(gemm.weights.stride)) {}

  void multiply(KernelBuilder& builder, const Slice& slice, const Tile& tile,
                const RegisterTile& sums) const override {
    const int buffer = gemm_.weights.buffer;
    const int lanes = gemm_.tile.lanes;
    const bool is_whole = divisible(gemm_.columns(), gemm_.tile.width()) == 1;
    const Expr matrix = slice.panel.matrix * matrix_stride_;

    const auto down_a_column = [&](const Step& step, int vector) {
      const Expr column = min(slice.panel.left + vector, columns_ - 1);
      const Expr at = matrix + column * stride_ + slice.stretch.begin + step.along;
      return builder.load({buffer, at, 1, step.rest}, gemm_.arithmetic.depth);
    };
    const auto across_columns = [&](const Step& step, int vector) {
      const Expr column = slice.panel.left + vector * lanes;
      const Expr at = matrix + (slice.stretch.begin + step.along) * stride_ + column;
      if (gemm_.panels() != 1) {
        builder.prefetch(buffer, at + unpacked_rows_ahead * stride_);
      }
      return builder.load(
          {buffer, at, 1, is_whole ? std::nullopt : std::optional(columns_ - column)}, lanes);
    };
    if (gemm_.folds) {
      add_steps(builder, gemm_, slice, {0, 0}, tile, sums, down_a_column);
    } else {
      add_steps(builder, gemm_, slice, {0, 0}, tile, sums, across_columns);
    }
  }

 private:
  const Gemm& gemm_;
  Expr columns_;
  Expr matrix_stride_;
  Expr stride_;
};

}  // namespace

std::unique_ptr<Weights> plain_weights(const Gemm& gemm, const Blocking& blocking,
                                       Signature& signature) {
  if (gemm.group.is_packed) {
    return std::make_unique<PackedWeights>(gemm, blocking, signature);
  }
  if (gemm.reads_in_place) {
    return std::make_unique<UnpackedWeights>(gemm, signature);
  }
  const Packer packer(gemm.weights, gemm.tile, gemm.arithmetic.depth, signature);
  return local_weights(gemm, blocking, gemm.group.buffers[gemm.weights.buffer],
                       [packer](KernelBuilder& builder, const Slice& slice, const Segment& segment,
                                const loops::Access& to) {
                         packer.pack(builder, slice.panel, segment.tap, slice.stretch, to);
                       });
}

std::unique_ptr<Weights> local_weights(const Gemm& gemm, const Blocking& blocking, DType type,
                                       FillPanel fill) {
  return std::make_unique<LocalWeights>(gemm, blocking, type, std::move(fill));
}

Lookahead::Lookahead(KernelBuilder& builder, const Gemm& gemm, const Tile& tile,
                     const loops::Access& first, const Expr& length, const Expr& distance,
                     const Expr& total)
    : buffer_(first.buffer) {
  const auto bytes = static_cast<int>(size_of(builder.kernel().buffers[buffer_].element));
  const int step = gemm.tile.width() * gemm.arithmetic.depth;
  const int lines = std::max(step * bytes / line_bytes, 1);

  if (tile.rows.size() == 1) {
    start_ = first.index + stream_ahead_bytes / bytes;
    pace_ = gemm.tile.width();
    // The hardware follows one stream by itself, unless decoding leaves it few reads under way.
    count_ = gemm.block > 0 ? lines : 0;
    gap_ = step / lines;
    return;
  }

  // The block's tiles share the next slice out evenly, so that memory is busy for as long as they
  // are. A tile of one vector has no load to spare for that.
  count_ = gemm.tile.vectors == 1 || gemm.is_shallow() ? 0 : (lines + 1) / 2;
  pace_ = at_least(builder, 1, ceil_div(gemm.tile.width(), tile.count));
  gap_ = pace_ * gemm.arithmetic.depth / std::max(count_, 1);
  const Expr next = first.index + distance;
  start_ = at_least(builder, 0,
                    select(less(next, total), next, next - total) + tile.number * length * pace_);
}

void Lookahead::prefetch(KernelBuilder& builder, const Expr& along) const {
  for (int i = 0; i < count_; ++i) {
    builder.prefetch(buffer_, start_ + along * pace_ + i * gap_);
  }
}

}  // namespace braze::schedule::cpu::matmul
