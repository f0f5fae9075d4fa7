// Sorts, and the first few of a sort. The rules choose among the kernels of kernels.h.
#include <algorithm>

#include "schedule/families.h"
#include "schedule/formula/indexing.h"
#include "schedule/gpu/offers.h"
#include "schedule/sort/kernels.h"
#include "schedule/sort/network.h"

namespace braze::schedule::sort {
namespace {

/// A network of this many fits in a CPU's first cache, and leaves a GPU several blocks to a unit.
constexpr int usual_capacity = 4096;
/// For a selection that would otherwise sort the whole row.
constexpr int large_capacity = 16384;

constexpr int least_threads = 128;
constexpr int most_threads = 512;

/// A GPU's groups fill a line of the cache, and a CPU's are one short vector.
constexpr int gpu_least_group = 32;
constexpr int cpu_least_group = 8;
/// A CPU sorts so few items in less time without vectors.
constexpr int cpu_short_row = 32;
/// A GPU sorts a shorter row in less time than a second launch takes.
constexpr int gpu_least_selected_row = 2048;

class Rules {
 public:
  Rules(const Formula& dense, const device::Target& target)
      : offers_(target), table_(share(by_reduction(dense))) {}

  std::vector<Variant> run(const Formula& strided) && {
    const Tiling elements = tuned(*table_, {column_index()});
    const int capacity = fitting(usual_capacity);
    offer_selections(elements, capacity);
    if (fitting(large_capacity) > capacity) {
      offer_selections(elements, fitting(large_capacity));
    }

    if (target_.is_cpu()) {
      offer_short_rows(elements, cpu_short_row);
    } else {
      for (const int length : {32, 256, 1024}) {
        offer_short_rows(elements, length);
      }
      const Expr has_narrow_scratch =
          less_equal(2 * table_->rows * table_->columns, max_narrow_span);
      offer_merges("merge sort", table_, where(elements, has_narrow_scratch), capacity);
    }
    offer_merges("general", share(by_reduction(strided)), {}, capacity);
    return std::move(offers_).take();
  }

 private:
  /// The greatest capacity up to this one for which a block has room, with some to spare.
  int fitting(int capacity) const {
    const int words = item_words(element_type(*table_));
    while (!target_.is_cpu() && capacity > radix &&
           network_bytes(capacity, words) > target_.block_shared_bytes * 7 / 8) {
      capacity /= 2;
    }
    return capacity;
  }

  /// With a block for each network.
  Tiling in_blocks(Tiling tiling, int capacity) const {
    tiling.threads = block_of(std::min(capacity / radix, most_threads), target_);
    tiling.team = {tiling.threads};
    return tiling;
  }

  void offer_selections(const Tiling& elements, int capacity) {
    const int vector_bytes = target_.vector_bytes;
    const Lanes wide =
        target_.is_cpu()
            ? Lanes{column_index(), cpu_least_group, 0, /*aligned_access=*/false}
            : Lanes{column_index(), natural_lanes(*table_, column_index(), vector_bytes)};
    Tiling vectors = target_.is_cpu()
                         ? elements
                         : where(tuned(*table_, wide), divisible(table_->columns, wide.count));
    vectors.lanes = wide;
    offer_selection(where(vectors, wide.best_case(*table_)), elements, capacity);
    offer_selection(elements, elements, capacity);
  }

  void offer_selection(Tiling sweep, const Tiling& elements, int capacity) {
    const int least = target_.is_cpu() ? cpu_least_group : gpu_least_group;
    const int vectors = least / sweep.lanes.count;
    // A GPU's thread has two loads in flight, or four of single elements.
    sweep.unroll = target_.is_cpu() ? vectors : std::min(vectors, sweep.lanes.count == 1 ? 4 : 2);
    sweep.team = {vectors / sweep.unroll};
    sweep.threads = block_of(least_threads, target_);

    const Groups groups(*table_, least, capacity);
    const Expr pays =
        sym::all_of({less_equal(groups.count, capacity), less_equal(groups.candidates, capacity),
                     less_equal(2 * (groups.count + groups.candidates), table_->columns),
                     target_.is_cpu() ? 1 : less(gpu_least_selected_row, table_->columns)});
    offers_.add("select first", table_, where(sweep, pays),
                [sweep, tiling = in_blocks(elements, capacity), capacity](
                    const Table& table, const Tiling&, const device::Target& target) {
                  return select_first(table, sweep, tiling, target, capacity);
                });
  }

  void offer_short_rows(Tiling tiling, int capacity) {
    tiling.team = {target_.is_cpu() ? 1 : capacity / radix};
    tiling.threads = std::max(block_of(least_threads, target_), tiling.team.size);
    offers_.add(
        "short rows", table_, where(tiling, less_equal(table_->columns, capacity)),
        [capacity](const auto&... arguments) { return sort_short_rows(arguments..., capacity); });
  }

  void offer_merges(const std::string& name, const SharedTable& table, const Tiling& tiling,
                    int capacity) {
    offers_.add(name, table, in_blocks(tiling, capacity), [capacity](const auto&... arguments) {
      return merge_sort(arguments..., capacity);
    });
  }

  Offers offers_;
  const device::Target& target_ = offers_.target();
  SharedTable table_;
};

}  // namespace
}  // namespace braze::schedule::sort

namespace braze::schedule {

Family sort_family() {
  return {.variants = [](const Formula& dense, const Formula& strided,
                         const device::Target& target) -> Family::Variants {
    return dense.sort ? sort::Rules(dense, target).run(strided) : Family::Variants();
  }};
}

}  // namespace braze::schedule
