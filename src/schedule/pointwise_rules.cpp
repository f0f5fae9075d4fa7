// Groups with no reduction, on a GPU: the whole domain is one row, cut into a piece for each block.
#include "schedule/rules.h"

namespace braze::schedule {
namespace {

/// 128 threads with one 16-byte access each is what nvFuser settled on. A second access keeps
/// enough bytes in flight for a kernel that reads a single tensor.
constexpr int block_threads = 128;
constexpr int vectors_per_thread = 2;

/// Without vectors, it takes more accesses to do the same.
constexpr int elements_per_thread = 8;

Tiling in_blocks(Tiling tiling, int unroll) {
  tiling.threads = block_threads;
  tiling.team = {block_threads};
  tiling.unroll = unroll;
  return tiling;
}

}  // namespace

void offer_pointwise(Offers& offers, const Formula& dense, const Formula& strided) {
  const SharedTable flat = share(by_position(dense, 0));
  const Lanes lanes{column_index(),
                    natural_lanes(*flat, column_index(), offers.target().vector_bytes)};
  const Tiling vectors = in_blocks(tuned(*flat, lanes), vectors_per_thread);

  const Expr best_case = lanes.best_case(*flat);
  offers.row_pieces("vectors", flat, where(vectors, best_case), 1);
  if (best_case != 1) {
    offers.row_pieces("some vectors", flat, in_blocks(vectors, 1), 1);
  }
  offers.row_pieces("unaligned", flat,
                    in_blocks(tuned(*flat, {column_index()}), elements_per_thread), 1);
  offers.row_pieces("general", share(by_position(strided, 0)),
                    in_blocks({}, elements_per_thread / 2), 1);
}

}  // namespace braze::schedule
