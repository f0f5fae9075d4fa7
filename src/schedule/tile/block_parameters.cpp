#include "schedule/tile/block_parameters.h"

#include <bit>
#include <numeric>

namespace braze::schedule {
namespace {

/// The shortest line that a view fills. Where a step has fewer blocks, several load the same one.
constexpr int line_bytes = 32;
constexpr int vector_bytes = 16;

/// With more, a step on an H100 is long enough to hide a load.
constexpr int most_rows_for_tiles = 64;

int line_of(const Quantized& format, DType type, const MatrixTiling& tiling) {
  const int bytes = static_cast<int>(size_of(type));
  const int line = line_bytes / bytes;
  const bool has_whole_steps = std::has_single_bit(static_cast<std::uint64_t>(format.block)) &&
                               line * format.block >= tiling.depth;
  const bool has_whole_vectors = format.blocks * bytes % vector_bytes == 0;
  return tiling.rows() <= most_rows_for_tiles && has_whole_steps && has_whole_vectors ? line : 0;
}

}  // namespace

BlockParameters::BlockParameters(KernelBuilder& builder, const Contraction& contraction,
                                 const MatrixTiling& tiling, const TileOrigin& origin,
                                 loops::BufferId source)
    : builder_(builder),
      contraction_(contraction),
      format_(*contraction.b.quantized),
      tiling_(tiling),
      origin_(origin),
      source_(source),
      type_(contraction.kernel.buffers[source].element),
      line_(line_of(format_, type_, tiling)),
      span_(static_cast<int>(std::gcd(format_.block, tiling.depth))),
      spans_(tiling.depth / span_),
      lanes_(span_ == format_.block ? static_cast<int>(std::gcd(format_.blocks, spans_)) : 1) {
  if (line_ == 0) {
    held_ =
        builder.allocate("ahead", loops::Space::local, type_, tiling.sums.rows.slots() * spans_);
    fetch(contraction.boxes->a(origin.batch, origin.row, 0)[0].start[0]);
  }
}

int BlockParameters::stage_bytes(const Contraction& contraction, const MatrixTiling& tiling,
                                 loops::BufferId source) {
  const DType type = contraction.kernel.buffers[source].element;
  return line_of(*contraction.b.quantized, type, tiling) != 0 ? line_bytes * tiling.columns() : 0;
}

void BlockParameters::load(const Expr& k) {
  if (line_ != 0) {
    held_ =
        builder_.allocate_tile("blocks", type_, {tiling_.columns(), line_, false, 0, line_bytes});
    builder_.load_tile(held_, {source_, 0, {format_.blocks, contraction_.n}, {format_.blocks}},
                       {k / format_.block / line_ * line_, origin_.column});
  }
}

void BlockParameters::take(const Expr& k) {
  values_.clear();
  for (int slot = 0; slot < tiling_.sums.rows.slots(); ++slot) {
    const Expr first =
        line_ != 0 ? row_of(slot) * line_ + k / format_.block % line_ : Expr(slot * spans_);
    for (int span = 0; span < spans_; span += lanes_) {
      const Value run = builder_.load({held_, first + span}, lanes_);
      for (int lane = 0; lane < lanes_; ++lane) {
        values_.push_back(builder_.lane(run, lane));
      }
    }
  }
  if (line_ == 0) {
    fetch(k + tiling_.depth);
  }
}

void BlockParameters::fetch(const Expr& k) {
  for (int slot = 0; slot < tiling_.sums.rows.slots(); ++slot) {
    const Expr row = origin_.column + row_of(slot);
    for (int span = 0; span < spans_; span += lanes_) {
      const Expr block = (k + span * span_) / format_.block;
      const Expr exists = both(less(row, contraction_.n), less(block, format_.blocks));
      builder_.store({held_, slot * spans_ + span},
                     builder_.load({source_, row * format_.blocks + block, exists}, lanes_));
    }
  }
}

}  // namespace braze::schedule
