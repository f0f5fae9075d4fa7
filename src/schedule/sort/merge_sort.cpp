// Runs stay at their own columns, and keep only as many items as the row has results. They pass to
// and fro between the two halves of the scratch memory, and whichever kernel leaves one run writes
// the results.
#include <algorithm>
#include <bit>

#include "graph/graph.h"
#include "schedule/gpu/pieces.h"
#include "schedule/sort/kernels.h"
#include "schedule/sort/network.h"

namespace braze::schedule::sort {
namespace {

/// The items that a thread merges in turn, after a binary search for its first. A GPU's search
/// costs about as much as eight, and needs many threads to hide its latency.
constexpr int gpu_segment = 8;
constexpr int cpu_segment = 2048;

/// An index that a loop changes.
class Counter {
 public:
  Counter(KernelBuilder& builder, const Expr& first)
      : builder_(builder), buffer_(builder.allocate("counter", loops::Space::local, i32, 1)) {
    set(first);
  }

  Expr get() const { return as_index(builder_, builder_.load({buffer_, 0})); }
  void set(const Expr& value) const { builder_.store({buffer_, 0}, builder_.index(value, i32)); }
  void set(Value condition, const Expr& then, const Expr& otherwise) const {
    builder_.store({buffer_, 0},
                   builder_.apply(ScalarOp::select, {condition, builder_.index(then, i32),
                                                     builder_.index(otherwise, i32)}));
  }

 private:
  KernelBuilder& builder_;
  loops::BufferId buffer_;
};

/// Two sorted runs in the scratch memory.
struct Pair {
  Expr a;
  Expr a_length;
  Expr b;
  Expr b_length;
};

class MergeSort {
 public:
  MergeSort(Table table, const Tiling& tiling, const device::Target& target, int capacity)
      : table_(std::move(table)), tiling_(tiling), target_(target), capacity_(capacity) {}

  Kernels run() && {
    Kernels result;
    const Expr has_merges = less(capacity_, table_.columns);
    for (int word = 0; word < item_words(element_type(table_)); ++word) {
      runs_.buffers.push_back(
          add_scratch(result, table_.formula, u64, select(has_merges, 2 * half_, 0)));
    }
    result.kernels.push_back(sort_runs());
    if (has_merges == 0) {
      return result;
    }

    table_.formula.sizes.insert(table_.formula.sizes.end(), {run_, run_bits_, side_});
    result.kernels.push_back(merge_pairs());
    const std::int64_t longest = std::min(table_.columns.bounds().upper, graph::max_sorted_length);
    for (std::int64_t run = capacity_; run < longest; run *= 2) {
      result.repeats.push_back({{run_, run},
                                {run_bits_, std::countr_zero(static_cast<std::uint64_t>(run))},
                                {side_, std::ssize(result.repeats) % 2}});
    }
    return result;
  }

 private:
  Expr start_of(const Row& row, const Expr& side) const {
    return side * half_ + row.index() * table_.columns;
  }

  loops::Kernel sort_runs() const {
    Walk walk(table_, tiling_, target_, "sort", ceil_div(table_.columns, capacity_));
    KernelBuilder& builder = walk.scope().builder;
    const Network network(builder, tiling_.team, capacity_, std::ssize(runs_.buffers), target_);

    walk.for_each_row([&](Site& site, const Expr& piece) {
      const Row row(walk.scope(), site);
      const Expr first = builder.name(piece * capacity_, sym::non_negative);
      const Expr length = min(table_.columns - first, capacity_);
      network.sort(length, min(count_, length), [&](const Expr& position, const Expr& exists) {
        return row.item(first + position, exists);
      });
      builder.loop(tiling_.team.member(), min(count_, length), tiling_.team.size,
                   [&](const Expr& place) {
                     const Item item = network[place];
                     builder.branch(
                         less_equal(table_.columns, capacity_), [&] { row.write(place, item); },
                         [&] { runs_.store(builder, start_of(row, 0) + first + place, item); });
                   });
      builder.barrier();
    });
    return std::move(walk).finish();
  }

  loops::Kernel merge_pairs() const {
    const int segment = target_.is_cpu() ? cpu_segment : gpu_segment;
    const Expr segments = max(ceil_div(min(2 * run_, count_), segment), 1);
    const Expr tasks = ceil_div(table_.columns, 2 * run_) * segments;
    Walk walk(table_, tiling_, target_, "merge",
              select(less(run_, table_.columns), ceil_div(tasks, tiling_.team.size), 0));
    KernelBuilder& builder = walk.scope().builder;

    walk.for_each_row([&](Site& site, const Expr& piece) {
      const Row row(walk.scope(), site);
      const Expr task =
          builder.name(piece * tiling_.team.size + tiling_.team.member(), {0, INT32_MAX});
      builder.when(less(task, tasks), [&] {
        const Expr column = builder.name(task / segments * 2 * run_, {0, INT32_MAX});
        const auto length_from = [&](const Expr& first) {
          return builder.name(max(min(min(run_, count_), table_.columns - first), 0));
        };
        const Expr source = start_of(row, side_) + column;
        const Pair pair{source, length_from(column), source + run_, length_from(column + run_)};

        const Expr begin = builder.name(task % segments * segment);
        const Expr end = min(min(begin + segment, count_), pair.a_length + pair.b_length);
        builder.when(less(begin, end), [&] {
          merge(builder, pair, begin, end, [&](const Expr& place, const Item& item) {
            builder.branch(
                less_equal(table_.columns, 2 * run_), [&] { row.write(place, item); },
                [&] { runs_.store(builder, start_of(row, 1 - side_) + column + place, item); });
          });
        });
      });
    });
    return std::move(walk).finish();
  }

  /// The merge path: how many of the pair's first `place` items are from its first run.
  Counter taken_from_a(KernelBuilder& builder, const Pair& pair, const Expr& place) const {
    const Counter least(builder, max(place - pair.b_length, 0));
    const Counter most(builder, min(place, pair.a_length));
    builder.loop(0, run_bits_ + 1, 1, [&](const Expr&) {
      const Expr low = least.get();
      const Expr high = most.get();
      builder.when(less(low, high), [&] {
        const Expr middle = builder.name(high - (high - low) / 2);
        const Value is_taken = precedes(builder, runs_.load(builder, pair.a + middle - 1),
                                        runs_.load(builder, pair.b + place - middle));
        least.set(is_taken, middle, low);
        most.set(is_taken, high, middle - 1);
      });
    });
    return least;
  }

  void merge(KernelBuilder& builder, const Pair& pair, const Expr& begin, const Expr& end,
             const std::function<void(const Expr& place, const Item&)>& put) const {
    const Counter taken = taken_from_a(builder, pair, begin);
    builder.loop(begin, end, 1, [&](const Expr& place) {
      const Expr i = taken.get();
      const Item a = runs_.load(builder, pair.a + i, less(i, pair.a_length));
      const Item b = runs_.load(builder, pair.b + place - i, less(place - i, pair.b_length));
      const Value takes_a = precedes(builder, a, b);
      taken.set(takes_a, i + 1, i);
      put(place, choose(builder, takes_a, a, b));
    });
  }

  Table table_;
  const Tiling& tiling_;
  const device::Target& target_;
  int capacity_;
  const Expr count_ = table_.formula.sort->count;
  const Expr half_ = table_.rows * table_.columns;
  ItemArray runs_;

  // Of each merge: the length of the runs that it reads, and the half in which they lie.
  const Expr run_ = sym::symbol("$run", {1, graph::max_sorted_length});
  const Expr run_bits_ = sym::symbol("$run_bits", {0, 31});
  const Expr side_ = sym::symbol("$side", {0, 1});
};

}  // namespace

Kernels merge_sort(Table table, const Tiling& tiling, const device::Target& target, int capacity) {
  return MergeSort(std::move(table), tiling, target, capacity).run();
}

}  // namespace braze::schedule::sort
