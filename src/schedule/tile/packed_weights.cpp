#include "schedule/tile/packed_weights.h"

#include <algorithm>
#include <numeric>

namespace braze::schedule {
namespace {

using loops::BufferId;
using loops::FragmentLayout;
using loops::Space;

constexpr int half_bytes = 2;
constexpr int vector_bytes = 16;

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
        span_(static_cast<int>(std::gcd(format_.block, tiling.depth))),
        spans_(tiling.depth / span_) {}

  BufferId run() {
    const BufferId sums = builder_.allocate_fragments("sums", f32, layout_);
    const Value nothing = builder_.literal(Scalar::from_integer(f32, 0), layout_.columns.run);
    for (int slot = 0; slot < layout_.slots(); slot += layout_.columns.run) {
      builder_.store({sums, slot}, nothing);
    }

    const Parameters scales = parameters_in(format_.scales);
    const auto zeros = format_.zeros ? std::optional(parameters_in(*format_.zeros)) : std::nullopt;
    builder_.pipeline(
        contraction_.boxes->steps(origin_.batch), tiling_.stages,
        [&](const Expr& step) { load(step); },
        [&](const Expr& step) {
          const std::vector<Value> own_scales = take(scales, step);
          const Value middle = builder_.literal(Scalar::from_integer(u8, 1 << (format_.bits - 1)));
          const auto own_zeros =
              zeros ? take(*zeros, step) : std::vector(own_scales.size(), middle);
          builder_.multiply(sums, decode(own_zeros, own_scales), activations_);
        });
    return sums;
  }

 private:
  /// Scales or zero points. Their rows are too short for tiles, so each thread loads its own, a
  /// step ahead: for each of its slots of rows, one for each span.
  struct Parameters {
    BufferId source;
    BufferId registers;
    int lanes;
  };

  Parameters parameters_in(BufferId source) {
    const DType type = builder_.kernel().buffers[source].element;
    const Parameters parameters = {
        source, builder_.allocate("ahead", Space::local, type, layout_.rows.slots() * spans_),
        span_ == format_.block ? static_cast<int>(std::gcd(format_.blocks, spans_)) : 1};
    fetch(parameters, 0);
    return parameters;
  }

  void fetch(const Parameters& parameters, const Expr& step) {
    const Expr k = contraction_.boxes->a(origin_.batch, origin_.row, step).start[0];
    for (int slot = 0; slot < layout_.rows.slots(); ++slot) {
      const Expr row = origin_.column + layout_.row_of(loops::thread_index(), slot);
      for (int span = 0; span < spans_; span += parameters.lanes) {
        const Expr block = (k + span * span_) / format_.block;
        const Expr exists = both(less(row, contraction_.n), less(block, format_.blocks));
        builder_.store({parameters.registers, slot * spans_ + span},
                       builder_.load({parameters.source, row * format_.blocks + block, exists},
                                     parameters.lanes));
      }
    }
  }

  /// Those of this step, as scalars.
  std::vector<Value> take(const Parameters& parameters, const Expr& step) {
    std::vector<Value> values;
    for (int first = 0; first < layout_.rows.slots() * spans_; first += parameters.lanes) {
      const Value run = builder_.load({parameters.registers, first}, parameters.lanes);
      for (int lane = 0; lane < parameters.lanes; ++lane) {
        values.push_back(builder_.lane(run, lane));
      }
    }
    fetch(parameters, step + 1);
    return values;
  }

  void load(const Expr& step) {
    const int line = tiling_.depth / codes_in_byte;
    codes_ = builder_.allocate_tile("codes", u8, {tiling_.columns(), line, false, 0, line});
    auto [weights, first_code] = contraction_.boxes->b(origin_.batch, origin_.column, step);
    builder_.load_tile(codes_, std::move(weights), std::move(first_code));

    activations_ = builder_.allocate_tile("tile", contraction_.type,
                                          {tiling_.depth, tiling_.rows(), true, 0, bank_row_bytes});
    auto [rows, first] = contraction_.boxes->a(origin_.batch, origin_.row, step);
    builder_.load_tile(activations_, std::move(rows), std::move(first));
  }

  /// The threads of a row read the same words, and each takes one byte of each.
  BufferId decode(const std::vector<Value>& zeros, const std::vector<Value>& scales) {
    const int threads = layout_.columns.threads;
    const FragmentLayout fragments = {
        layout_.rows, {1, tiling_.depth / threads / codes_in_byte, threads, codes_in_byte}};
    const BufferId weights = builder_.allocate_fragments("weights", contraction_.type, fragments);

    const Expr thread = loops::thread_index();
    const int bytes = std::min(span_ / codes_in_byte, vector_bytes);
    for (int k = 0; k < tiling_.depth; k += bytes * codes_in_byte) {
      for (int slot = 0; slot < layout_.rows.slots(); ++slot) {
        const Expr place = (layout_.row_of(thread, slot) * tiling_.depth + k) / codes_in_byte;
        const int span = slot * spans_ + k / span_;
        builder_.store({weights, fragments.slot(slot, k / threads)},
                       builder_.decode(builder_.load({codes_, place}, bytes), zeros[span],
                                       scales[span], thread % threads));
      }
    }
    return weights;
  }

  KernelBuilder& builder_;
  const Contraction& contraction_;
  const Quantized& format_;
  const MatrixTiling& tiling_;
  const FragmentLayout& layout_;
  const TileOrigin& origin_;
  /// A stretch of k that lies in one block and in one step, and how many a step has.
  const int span_;
  const int spans_;

  BufferId codes_ = 0;
  BufferId activations_ = 0;
};

}  // namespace

std::int64_t packed_stage_bytes(const MatrixTiling& tiling) {
  return std::int64_t{tiling.depth} *
         (tiling.rows() * half_bytes + tiling.columns() / codes_in_byte);
}

BufferId accumulate_packed_tile(KernelBuilder& builder, const Contraction& contraction,
                                const MatrixTiling& tiling, const TileOrigin& origin) {
  return MainLoop(builder, contraction, tiling, origin).run();
}

}  // namespace braze::schedule
