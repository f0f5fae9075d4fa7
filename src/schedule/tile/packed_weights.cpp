#include "schedule/tile/packed_weights.h"

#include <algorithm>
#include <numeric>

#include "schedule/tile/block_parameters.h"

namespace braze::schedule {
namespace {

using enum ScalarOp;
using loops::BufferId;
using loops::FragmentLayout;
using loops::Space;

constexpr int vector_bytes = 16;
/// The neighbours that a thread has of each run.
constexpr int pair = 2;

/// A step is decoded and multiplied in slices of no more, which take 32 registers.
constexpr int most_slice_depth = 128;

/// An integer that is put into the low bits of this f32 is added to it.
constexpr double rounder = 0x1p23;

class MainLoop {
 public:
  MainLoop(KernelBuilder& builder, const Contraction& contraction, const MatrixTiling& tiling,
           const TileOrigin& origin)
      : builder_(builder),
        contraction_(contraction),
        format_(*contraction.b.quantized),
        tiling_(tiling),
        layout_(tiling.sums),
        origin_(origin),
        slice_(std::min(tiling.depth, most_slice_depth)),
        fragments_{layout_.rows, {1, slice_ / run_codes, layout_.columns.threads, pair}},
        scales_(builder, contraction, tiling, origin, format_.scales) {
    if (format_.zeros) {
      zeros_.emplace(builder, contraction, tiling, origin, *format_.zeros);
    }
  }

  BufferId run() {
    const BufferId sums = builder_.allocate_fragments("sums", f32, layout_);
    const Value nothing = builder_.literal(Scalar::from_integer(f32, 0), layout_.columns.run);
    for (int slot = 0; slot < layout_.slots(); slot += layout_.columns.run) {
      builder_.store({sums, slot}, nothing);
    }
    if (!format_.levels.empty()) {
      store_levels();
    }

    builder_.pipeline(
        contraction_.boxes->steps(origin_.batch), tiling_.stages,
        [&](const Expr& step) { load(step); }, [&](const Expr& step) { multiply(sums, step); });
    return sums;
  }

 private:
  Value number(DType type, double value) {
    return builder_.literal(Scalar::from_double(type, value));
  }

  /// Each lies in a bank of its own, so threads that look up different ones do not conflict.
  void store_levels() {
    levels_ = builder_.allocate("levels", Space::shared, f32, std::ssize(format_.levels));
    builder_.when(sym::equal(loops::thread_index(), 0), [&] {
      for (int code = 0; code < std::ssize(format_.levels); ++code) {
        builder_.store({levels_, code}, number(f32, format_.levels[code]));
      }
    });
    builder_.barrier();
  }

  Contraction::Boxes::Box activations_at(const Expr& step) const {
    return contraction_.boxes->a(origin_.batch, origin_.row, step)[0];
  }

  void load(const Expr& step) {
    const int line = tiling_.depth * format_.bits / 8;
    codes_ = builder_.allocate_tile("codes", u8, {tiling_.columns(), line, false, 0, line});
    const auto weights = contraction_.boxes->b(origin_.batch, origin_.column, step)[0];
    builder_.load_tile(codes_, weights.view, weights.start);

    const Contraction::Boxes::Box rows = activations_at(step);
    const std::vector<Expr>& first = rows.start;
    scales_.load(first[0]);
    if (zeros_) {
      zeros_->load(first[0]);
    }
    for (int k = 0; k < tiling_.depth; k += slice_) {
      activations_.push_back(builder_.allocate_tile(
          "tile", contraction_.type, {slice_, tiling_.rows(), true, 0, bank_row_bytes}));
      builder_.load_tile(activations_.back(), rows.view, {first[0] + k, first[1]});
    }
  }

  void multiply(BufferId sums, const Expr& step) {
    scales_.take(activations_at(step).start[0]);
    if (zeros_) {
      zeros_->take(activations_at(step).start[0]);
    }

    const bool is_quick = is_quick_to_decode(contraction_);
    const int length =
        is_quick ? static_cast<int>(std::gcd(format_.block, vector_bytes * pair)) : run_codes;
    const BufferId weights = builder_.allocate_fragments("weights", contraction_.type, fragments_);
    for (int first = 0; first < tiling_.depth; first += slice_) {
      for (int k = 0; k < slice_; k += length) {
        for (int slot = 0; slot < layout_.rows.slots(); ++slot) {
          builder_.store(
              {weights, fragments_.slot(slot, k / run_codes * pair)},
              is_quick ? decode_runs(slot, first + k, length) : decode_pair(slot, first + k));
        }
      }
      builder_.multiply(sums, weights, activations_[first / slice_]);
    }
  }

  Expr own_pair() const { return loops::thread_index() % layout_.columns.threads; }

  /// The byte with the code that is so far into the step.
  loops::Access place_of(int slot, const Expr& k) const {
    const Expr row = layout_.row_of(loops::thread_index(), slot);
    return {codes_, (row * tiling_.depth + k) * format_.bits / 8};
  }

  Value zero_at(int slot, int k) {
    return zeros_ ? zeros_->at(slot, k) : number(u8, 1 << (format_.bits - 1));
  }

  /// The thread's pairs among so many codes. The threads of a row all read the same words.
  Value decode_runs(int slot, int k, int length) {
    const Value bytes = builder_.load(place_of(slot, k), length / pair);
    return builder_.decode(bytes, zero_at(slot, k), scales_.at(slot, k), own_pair());
  }

  /// Of any format, in f32.
  Value decode_pair(int slot, int k) {
    const int bits = format_.bits;
    const loops::Access place = place_of(slot, k + own_pair() * pair);
    Value codes = builder_.cast(builder_.load(place, bits == 8 ? pair : 1), i32);
    if (bits < 8) {
      const Value shifts = builder_.index(own_pair() * pair * bits % 8, i32, pair, bits);
      codes = builder_.apply(shift_right, {codes, shifts});
      codes = builder_.apply(bit_and, {codes, number(i32, (1 << bits) - 1)});
    }
    const Value levels = format_.levels.empty() ? centred(codes, zero_at(slot, k)) : look_up(codes);
    const Value scale = builder_.cast(scales_.at(slot, k), f32);
    return builder_.cast(builder_.apply(mul, {levels, scale}), contraction_.type);
  }

  /// A conversion would be slower than all the rest.
  Value centred(Value codes, Value zero) {
    const Value base = number(f32, rounder);
    const Value raised =
        builder_.bitcast(builder_.apply(bit_or, {codes, builder_.bitcast(base, i32)}), f32);
    const Value offset = builder_.cast(zero, f32);
    return is_float(zero.type.element)
               ? builder_.apply(sub, {builder_.apply(sub, {raised, base}), offset})
               : builder_.apply(sub, {raised, builder_.apply(add, {base, offset})});
  }

  Value look_up(Value codes) {
    const std::int64_t count = std::ssize(format_.levels);
    std::vector<Value> levels;
    for (int lane = 0; lane < pair; ++lane) {
      const Expr code = builder_.checked(builder_.lane(codes, lane), count);
      levels.push_back(builder_.load({levels_, builder_.name(code, {0, count - 1})}));
    }
    return builder_.pack(std::move(levels));
  }

  KernelBuilder& builder_;
  const Contraction& contraction_;
  const Quantized& format_;
  const MatrixTiling& tiling_;
  const FragmentLayout& layout_;
  const TileOrigin& origin_;
  const int slice_;
  /// Of a slice's weights.
  const FragmentLayout fragments_;

  BlockParameters scales_;
  std::optional<BlockParameters> zeros_;
  BufferId levels_ = 0;
  BufferId codes_ = 0;
  /// For each slice.
  std::vector<BufferId> activations_;
};

}  // namespace

bool is_quick_to_decode(const Contraction& contraction) {
  const Quantized& format = *contraction.b.quantized;
  return format.bits == 4 && format.levels.empty() &&
         (!format.zeros || contraction.kernel.buffers[*format.zeros].element == u8);
}

std::int64_t packed_stage_bytes(const Contraction& contraction, const MatrixTiling& tiling) {
  const Quantized& format = *contraction.b.quantized;
  const auto bytes = static_cast<std::int64_t>(size_of(contraction.type));
  return tiling.depth * (tiling.rows() * bytes + tiling.columns() * format.bits / 8) +
         BlockParameters::stage_bytes(contraction, tiling, format.scales) +
         (format.zeros ? BlockParameters::stage_bytes(contraction, tiling, *format.zeros) : 0);
}

BufferId accumulate_packed_tile(KernelBuilder& builder, const Contraction& contraction,
                                const MatrixTiling& tiling, const TileOrigin& origin) {
  return MainLoop(builder, contraction, tiling, origin).run();
}

}  // namespace braze::schedule
