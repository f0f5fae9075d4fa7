#include "schedule/matmul/cpu/quantized.h"

#include <algorithm>
#include <cfloat>
#include <limits>

#include "base/dtype.h"

namespace braze::schedule::cpu::matmul {
namespace {

using Values = std::vector<Value>;

/// Scales are prefetched about as far ahead as their codes are.
constexpr int blocks_ahead = 8;

Value number(KernelBuilder& builder, DType type, double value) {
  return builder.literal(Scalar::from_double(type, value));
}

int usual_zero(const Quantized& format) {
  return 1 << (format.bits - 1);
}

/// Rows as i8 with a scale for each block, in the order in which the codes leave their bytes.
class QuantizedRows final : public Rows {
 public:
  QuantizedRows(const Gemm& gemm, const Blocking& blocking, Signature& signature)
      : gemm_(gemm),
        format_(*gemm.group.quantized_weights()),
        k_(signature.size(std::get<MatmulSizes<Expr>>(gemm.group.anchor).k)),
        blocks_(signature.count(gemm.length / gemm.block)),
        codes_(gemm, blocking, signature, gemm.arithmetic.a, 1, blocking.most_rows * gemm.length),
        notes_(gemm, blocking, signature, f32, 1,
               blocking.most_rows * gemm.length / gemm.block * 2) {}

  void stage(KernelBuilder& builder, const RowBlock& block) override {
    builder.loop(0, block.count, 1, [&](const Expr& row) {
      builder.loop(0, blocks_, 1, [&](const Expr& which) { quantize(builder, block, row, which); });
    });
  }

  loops::BufferId buffer() const override { return codes_.buffer(); }

  Expr start(KernelBuilder& /*builder*/, const RowBlock& /*block*/,
             const Expr& row) const override {
    return codes_.slot() + row * blocks_ * gemm_.block;
  }

  ResultRow result(KernelBuilder& /*builder*/, const RowBlock& block, const Part& /*part*/,
                   const Expr& row, const Expr& /*number*/) const override {
    return {block.top + row};
  }

  loops::Access scale(const Expr& row, const Expr& block) const {
    return {notes_.buffer(), notes_.slot() + (row * blocks_ + block) * 2};
  }

  /// What the zero point adds to the block's sum: all of it, as the bits of an i32, if that is the
  /// usual one, and otherwise what each unit of it does.
  loops::Access offset(const Expr& row, const Expr& block) const {
    return {notes_.buffer(), scale(row, block).index + 1};
  }

 private:
  void quantize(KernelBuilder& builder, const RowBlock& block, const Expr& row,
                const Expr& which) const {
    constexpr int lanes = quantized_lanes;
    constexpr double highest = std::numeric_limits<std::int8_t>::max();
    const Expr first = which * gemm_.block;
    const auto combined = [&](ScalarOp op, const Values& values) {
      Value all = values[0];
      for (const Value& value : std::span(values).subspan(1)) {
        all = builder.apply(op, {all, value});
      }
      return builder.fold(op, all);
    };

    Values elements;
    Values sizes;
    const bool is_whole = gemm_.length == std::get<MatmulSizes<Expr>>(gemm_.group.anchor).k;
    for (int i = 0; i < gemm_.block; i += lanes) {
      const loops::Access access{gemm_.left_buffer(), (block.top + row) * k_ + first + i, 1,
                                 is_whole ? std::nullopt : std::optional(k_ - first - i)};
      elements.push_back(builder.cast(builder.load(access, lanes), f32));
      // As integers, sizes have the same order, and a NaN is the largest.
      sizes.push_back(builder.bitcast(builder.apply(ScalarOp::abs, {elements.back()}), i32));
    }

    // The floor keeps the factor finite.
    const Value least = builder.bitcast(number(builder, f32, highest * FLT_MIN), i32);
    const Value largest =
        builder.bitcast(builder.apply(ScalarOp::max, {combined(ScalarOp::max, sizes), least}), f32);
    const Value factor = builder.apply(ScalarOp::div, {number(builder, f32, highest), largest});
    builder.store(scale(row, which),
                  builder.apply(ScalarOp::mul, {largest, number(builder, f32, 1 / highest)}));

    // Adding this rounds an f32 to an integer, and leaves that integer in the low bits.
    const Value rounder = number(builder, f32, 0x1.8p23);
    Expr to = start(builder, block, row) + first;
    for (Value& element : elements) {
      const Value shifted = builder.apply(ScalarOp::fma, {element, factor, rounder});
      element = builder.apply(ScalarOp::sub,
                              {builder.bitcast(shifted, i32), builder.bitcast(rounder, i32)});
      const Value codes = builder.cast(element, gemm_.arithmetic.a);
      builder.store({buffer(), to}, builder.permute(codes, codes, order()));
      to = to + lanes;
    }
    const Value unit = number(builder, i32, format_.zeros ? -1 : -usual_zero(format_));
    const Value total = builder.apply(ScalarOp::mul, {combined(ScalarOp::add, elements), unit});
    builder.store(offset(row, which),
                  format_.zeros ? builder.cast(total, f32) : builder.bitcast(total, f32));
  }

  /// One instruction takes the same bits of several bytes.
  std::vector<int> order() const {
    const int bytes = gemm_.arithmetic.depth;
    const int in_byte = 8 / format_.bits;
    std::vector<int> lanes(quantized_lanes);
    for (int lane = 0; lane < quantized_lanes; ++lane) {
      const int within = lane % (bytes * in_byte);
      lanes[lane] = lane - within + within % bytes * in_byte + within / bytes;
    }
    return lanes;
  }

  const Gemm& gemm_;
  const Quantized& format_;
  Expr k_;
  Expr blocks_;
  Staging codes_;
  Staging notes_;
};

/// Reads the packed weights, a vector for each of a tile's.
class Decoder {
 public:
  /// What a block's codes share.
  struct Block {
    Values scales;
    /// None if each is the usual one.
    Values zeros;
  };

  Decoder(const Gemm& gemm, Signature& signature)
      : gemm_(gemm),
        format_(*gemm.group.quantized_weights()),
        blocks_(signature.count(format_.blocks)) {}

  int codes_in_byte() const { return 8 / format_.bits; }

  /// Where the bytes of this element of the panel's columns start.
  loops::Access place_of(const Panel& panel, const Expr& element) const {
    const Expr column = blocks_ * (format_.block / codes_in_byte());
    return {format_.codes,
            (panel.number * column + element / codes_in_byte()) * gemm_.tile.width()};
  }

  Block block_at(KernelBuilder& builder, const Panel& panel, const Expr& element) const {
    const Expr first = (panel.number * blocks_ + element / format_.block) * gemm_.tile.width();
    const auto load = [&](int buffer) {
      Values vectors;
      for (int column = 0; column < gemm_.tile.width(); column += gemm_.tile.lanes) {
        builder.prefetch(buffer, first + column + blocks_ahead * gemm_.tile.width());
        vectors.push_back(
            builder.cast(builder.load({buffer, first + column}, gemm_.tile.lanes), f32));
      }
      return vectors;
    };
    return {load(format_.scales), format_.zeros ? load(*format_.zeros) : Values()};
  }

  /// Goes through the block that starts at `first`. `body` gets how far into it a step is, and the
  /// step's weights: as codes where the sums are integers, and otherwise with all but the scale.
  void for_each_step(KernelBuilder& builder, const Panel& panel, const Expr& first,
                     const Block& block, const std::function<void(const Expr&)>& before_loading,
                     const std::function<void(const Expr&, const Values&)>& body) const {
    const int depth = gemm_.arithmetic.depth;
    const int lanes = gemm_.tile.lanes * depth;
    const DType type = gemm_.arithmetic.b == f32 ? i32 : gemm_.arithmetic.b;
    const loops::Access start = place_of(panel, first);

    builder.loop(0, gemm_.block / codes_in_byte(), depth, [&](const Expr& byte) {
      before_loading(first / codes_in_byte() + byte);
      Values bytes;
      for (int vector = 0; vector < gemm_.tile.vectors; ++vector) {
        const Expr at = start.index + byte * gemm_.tile.width() + vector * lanes;
        const Value loaded = builder.load({start.buffer, at}, lanes);
        bytes.push_back(is_byte(type) ? loaded : builder.cast(loaded, type));
      }
      for (int which = 0; which < codes_in_byte(); ++which) {
        Values weights;
        for (std::size_t vector = 0; vector < bytes.size(); ++vector) {
          const Value codes = builder.cast(codes_of(builder, bytes[vector], which), type);
          weights.push_back(type == i32 ? meaning_of(builder, codes, block, vector) : codes);
        }
        body(byte * codes_in_byte() + which * depth, weights);
      }
    });
  }

 private:
  Value codes_of(KernelBuilder& builder, Value bytes, int which) const {
    const DType type = bytes.type.element;
    if (which > 0) {
      bytes = builder.apply(ScalarOp::shift_right,
                            {bytes, number(builder, type, which * format_.bits)});
    }
    return which + 1 == codes_in_byte()
               ? bytes
               : builder.apply(ScalarOp::bit_and,
                               {bytes, number(builder, type, (1 << format_.bits) - 1)});
  }

  Value meaning_of(KernelBuilder& builder, Value codes, const Block& block,
                   std::size_t vector) const {
    if (format_.levels.empty()) {
      const Value zero =
          format_.zeros ? block.zeros[vector] : number(builder, f32, usual_zero(format_));
      return builder.apply(ScalarOp::sub, {builder.cast(codes, f32), zero});
    }

    // Each bit of the code halves the levels that are left.
    Values levels;
    for (const float level : format_.levels) {
      levels.push_back(number(builder, f32, level));
    }
    for (int bit = 1; levels.size() > 1; bit *= 2) {
      const Value is_set = builder.cast(
          builder.apply(ScalarOp::bit_and, {codes, number(builder, i32, bit)}), boolean);
      for (std::size_t i = 0; i < levels.size() / 2; ++i) {
        levels[i] = builder.apply(ScalarOp::select, {is_set, levels[2 * i + 1], levels[2 * i]});
      }
      levels.resize(levels.size() / 2);
    }
    return levels[0];
  }

  const Gemm& gemm_;
  const Quantized& format_;
  Expr blocks_;
};

/// Each tile decodes the weights in its registers, and scales its sums after each block.
class DecodedWeights final : public Weights {
 public:
  /// `rows` are null unless the sums are integers.
  DecodedWeights(const Gemm& gemm, const Blocking& blocking, Signature& signature,
                 const QuantizedRows* rows)
      : gemm_(gemm), decoder_(gemm, signature), rows_(rows) {
    const auto bytes = [&](const Expr& length) {
      return signature.size(length / decoder_.codes_in_byte() * gemm.tile.width());
    };
    slice_bytes_ = bytes(blocking.slice_length);
    total_bytes_ = bytes(gemm.panels() * gemm.length);
  }

  void multiply(KernelBuilder& builder, const Slice& slice, const Tile& tile,
                const RegisterTile& sums) const override {
    const int in_byte = decoder_.codes_in_byte();
    const Expr& begin = slice.stretch.begin;
    const Lookahead lookahead(builder, gemm_, tile, decoder_.place_of(slice.panel, begin),
                              slice.length() / in_byte, slice_bytes_, total_bytes_);

    builder.loop(begin / gemm_.block, slice.stretch.end / gemm_.block, 1, [&](const Expr& which) {
      const Expr first = which * gemm_.block;
      const Decoder::Block block = decoder_.block_at(builder, slice.panel, first);
      const RegisterTile unscaled(builder, gemm_.arithmetic.sums, gemm_.tile,
                                  static_cast<int>(tile.rows.size()));
      if (rows_ != nullptr && block.zeros.empty()) {
        unscaled.for_each([&](int row, int vector) {
          const Value offset = builder.load(rows_->offset(tile.rows[row], which));
          unscaled.set(row, vector, builder.widen(builder.bitcast(offset, i32), gemm_.tile.lanes));
        });
      }
      decoder_.for_each_step(
          builder, slice.panel, first, block,
          [&](const Expr& byte) { lookahead.prefetch(builder, byte - begin / in_byte); },
          [&](const Expr& along, const Values& weights) {
            const auto factor = [&](int row) {
              return builder.load({tile.buffer, tile.starts[row] + first + along},
                                  gemm_.arithmetic.depth);
            };
            unscaled.add(factor, weights);
          });

      sums.for_each([&](int row, int vector) {
        Value sum = builder.cast(unscaled.get(row, vector), f32);
        Value scale = block.scales[vector];
        if (rows_ != nullptr && !block.zeros.empty()) {
          const Value offset = builder.load(rows_->offset(tile.rows[row], which));
          sum = builder.apply(ScalarOp::fma, {block.zeros[vector], offset, sum});
        }
        if (rows_ != nullptr) {
          scale = builder.apply(ScalarOp::mul,
                                {scale, builder.load(rows_->scale(tile.rows[row], which))});
        }
        sums.set(row, vector, builder.apply(ScalarOp::fma, {sum, scale, sums.get(row, vector)}));
      });
    });
  }

 private:
  const Gemm& gemm_;
  Decoder decoder_;
  const QuantizedRows* rows_;
  Expr slice_bytes_;
  Expr total_bytes_;
};

/// Decodes a slice once, for all of a block's tiles.
FillPanel expansion(const Gemm& gemm, Signature& signature) {
  return [&gemm, decoder = Decoder(gemm, signature)](KernelBuilder& builder, const Slice& slice,
                                                     const Segment&, const loops::Access& to) {
    const Range& stretch = slice.stretch;
    builder.loop(stretch.begin / gemm.block, stretch.end / gemm.block, 1, [&](const Expr& which) {
      const Expr first = which * gemm.block;
      const Decoder::Block block = decoder.block_at(builder, slice.panel, first);
      decoder.for_each_step(
          builder, slice.panel, first, block, [](const Expr&) {},
          [&](const Expr& along, const Values& weights) {
            const Expr step = to.index + (first + along - stretch.begin) * gemm.tile.width();
            for (int vector = 0; vector < gemm.tile.vectors; ++vector) {
              builder.store({to.buffer, step + vector * gemm.tile.lanes},
                            builder.apply(ScalarOp::mul, {weights[vector], block.scales[vector]}));
            }
          });
    });
  };
}

}  // namespace

std::vector<Packing> quantized_packings(const Gemm& gemm) {
  const Quantized& format = *gemm.group.quantized_weights();
  const auto of_blocks = [&](int buffer) {
    return packing_of({buffer, 1, 1, format.blocks, gemm.columns(), 0, 0, true, format.blocks},
                      gemm.group.buffers[buffer], gemm.tile, 1);
  };
  std::vector<Packing> all = {packing_of(gemm.weights, u8, gemm.tile, gemm.arithmetic.depth),
                              of_blocks(format.scales)};
  if (format.zeros && format.zeros != format.scales) {
    all.push_back(of_blocks(*format.zeros));
  }
  return all;
}

std::pair<std::unique_ptr<Rows>, std::unique_ptr<Weights>> quantized_operands(
    const Gemm& gemm, const Blocking& blocking, Signature& signature) {
  if (is_integer(gemm.arithmetic.sums)) {
    auto rows = std::make_unique<QuantizedRows>(gemm, blocking, signature);
    auto weights = std::make_unique<DecodedWeights>(gemm, blocking, signature, rows.get());
    return {std::move(rows), std::move(weights)};
  }
  std::unique_ptr<Rows> rows = matrix_rows(gemm, blocking, signature);
  return {std::move(rows),
          gemm.expands ? local_weights(gemm, blocking, f32, expansion(gemm, signature))
                       : std::make_unique<DecodedWeights>(gemm, blocking, signature, nullptr)};
}

}  // namespace braze::schedule::cpu::matmul
