// Each family of schedules offers the variants that suit a formula's structure, with conditions on
// the sizes that suit them. An earlier offer wins.
#pragma once

#include <memory>

#include "schedule/gpu/tiling.h"

namespace braze::schedule {

/// Tables outlive the rules that made them, for as long as a variant may still be built.
using SharedTable = std::shared_ptr<const Table>;

inline SharedTable share(Table table) {
  return std::make_shared<const Table>(std::move(table));
}

class Offers {
 public:
  explicit Offers(const device::Target& target)
      : target_(std::make_shared<const device::Target>(target)) {}

  const device::Target& target() const { return *target_; }

  using Build = std::function<Kernels(const Table&, const Tiling&, const device::Target&)>;

  /// Adds a variant under the tiling's condition. Nothing is added if that cannot hold, if the
  /// target's blocks are too small, or if a general variant is there already.
  void add(const std::string& name, const SharedTable& table, const Tiling& tiling, Build build);

  std::vector<Variant> take() && { return std::move(variants_); }

 private:
  std::shared_ptr<const device::Target> target_;
  std::vector<Variant> variants_;
};

/// The tiling, where the condition holds as well.
Tiling where(Tiling tiling, const Expr& condition);

/// A strided formula for the usual case: slices and permutations mostly keep the last axis
/// contiguous.
struct Sliced {
  /// With a stride of 1 along the domain's last axis, and the others still free.
  Formula formula;
  Expr condition;
};

/// Nothing if no stride of the caller's runs along that axis.
std::optional<Sliced> as_sliced(const Formula& strided);

/// Where every tuned GPU variant starts: the layout that the table was made for, 32-bit indices,
/// and addresses that are aligned for these lanes.
Tiling tuned(const Table& table, const Lanes& lanes, const Expr& layout = equal(dense_flag(), 1));

/// As `tuned`, where one aligned access serves all the lanes of a sliced formula's table.
Tiling in_whole_vectors(const Table& table, const Expr& along, const Sliced& sliced,
                        const device::Target& target);

/// Those of the writes, and then of the streamed reads that are no gathers.
std::vector<Expr> streamed_offsets(const Table& table);

/// Lanes along the columns that start wherever the row's main stream of memory is aligned.
Lanes following_memory(const Table& table, int count);

/// The threads of a block that would have `wanted`, a power of two, if the target allowed.
int block_of(int wanted, const device::Target& target);

/// How many blocks of the tiling a GPU holds at once, if registers allow.
int resident_blocks(const Tiling& tiling, const device::Target& target);

/// The most blocks of a kernel with a grid-stride loop.
std::int64_t folded_blocks(const Tiling& tiling, const device::Target& target);

}  // namespace braze::schedule
