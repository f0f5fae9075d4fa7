// Greedy suppression. A block takes a set's candidates in turn, and each that is kept strikes out
// the later ones that it conflicts with. So the work is the candidates times those that are kept.
//
// The results serve as the marks. A thread touches only those of its own columns, and tells the
// others through shared memory.
#include <algorithm>

#include "schedule/families.h"
#include "schedule/gpu/offers.h"
#include "schedule/gpu/walk.h"

namespace braze::schedule {
namespace {

/// A sweep is bound by latency, so the more threads the better.
constexpr int block_threads = 512;

class Suppressor {
 public:
  Suppressor(const Table& table, const Tiling& tiling, const device::Target& target)
      : table_(table),
        tiling_(tiling),
        scope_(table,
               start_kernel(table, tiling, "suppress",
                            min(table.formula.suppress->sets, resident_blocks(tiling, target)))) {}

  Kernels run() && {
    const auto& [sets, limit] = *table_.formula.suppress;
    const loops::BufferId posted = builder_.allocate("posted", block_memory(builder_), i32, 2);
    const loops::BufferId kept = builder_.allocate("kept", loops::Space::local, i64, 1);

    builder_.loop(loops::block_index(), sets, loops::block_count(), [&](const Expr& set) {
      const Expr start = set * table_.columns;
      const Value yes = builder_.literal(Scalar::from_integer(boolean, 1), lanes_);
      for_each_own(0, [&](const Position& column) { builder_.store(marks(start, column), yes); });
      builder_.store({kept, 0}, builder_.index(0, i64));

      builder_.loop(0, table_.columns, 1, [&](const Expr& candidate) {
        const Value so_far = builder_.load({kept, 0});
        const loops::Access mark{
            result_.buffer, start + candidate,
            equal(candidate / lanes_ % tiling_.threads, loops::thread_index())};
        const Value is_kept =
            builder_.apply(ScalarOp::bit_and,
                           {builder_.load(mark),
                            builder_.apply(ScalarOp::less, {so_far, builder_.index(limit, i64)})});
        builder_.store(mark, is_kept);
        builder_.store({posted, candidate % 2, mark.condition}, builder_.cast(is_kept, i32));
        builder_.barrier();

        builder_.when(equal(builder_.checked(builder_.load({posted, candidate % 2}), 2), 1), [&] {
          builder_.store({kept, 0},
                         builder_.apply(ScalarOp::add, {so_far, builder_.index(1, i64)}));
          strike_out(start, candidate);
        });
      });
      builder_.barrier();
    });
    return {{std::move(builder_).finish()}};
  }

 private:
  /// The thread's columns, from the step that has `first` on.
  void for_each_own(const Expr& first, const std::function<void(const Position&)>& body) {
    const int stride = tiling_.threads * lanes_;
    builder_.loop(first / stride * stride + loops::thread_index() * lanes_, table_.columns, stride,
                  [&](const Expr& column) {
                    body({column, 1, tiling_.lanes,
                          lanes_ > 1 ? std::optional(table_.columns - column) : std::nullopt});
                  });
  }

  loops::Access marks(const Expr& start, const Position& column) const {
    return {result_.buffer, start + column.index, 1, column.count};
  }

  void strike_out(const Expr& start, const Expr& candidate) {
    Site row(scope_, {start + candidate});
    for (const TermId id : table_.passes[0].row_terms) {
      row[id];
    }
    for_each_own(candidate + 1, [&](const Position& column) {
      const Value is_later = builder_.apply(
          ScalarOp::less, {builder_.index(sym::max(candidate - column.index, -1), i32),
                           builder_.index(0, i32, lanes_, 1)});
      const Value falls =
          builder_.apply(ScalarOp::bit_and, {is_later, Site(row, column)[result_.value]});
      const loops::Access own = marks(start, column);
      builder_.store(
          own, builder_.apply(ScalarOp::bit_and, {builder_.load(own, lanes_),
                                                  builder_.apply(ScalarOp::bit_not, {falls})}));
    });
  }

  const Table& table_;
  const Tiling& tiling_;
  const int lanes_ = tiling_.lanes.count;
  const Write& result_ = table_.formula.writes[0];
  Scope scope_;
  KernelBuilder& builder_ = scope_.builder;
};

std::vector<Variant> offer(const Formula& dense, const Formula& strided,
                           const device::Target& target) {
  if (!dense.suppress) {
    return {};
  }
  Offers offers(target);
  const auto build = [](const auto&... arguments) { return Suppressor(arguments...).run(); };
  if (target.is_cpu()) {
    const SharedTable table = share(by_reduction(dense));
    const Lanes lanes{column_index(), target.vector_bytes / static_cast<int>(size_of(f32)), 0,
                      /*aligned_access=*/false};
    offers.add("suppress", table,
               {.lanes = lanes, .condition = both(equal(dense_flag(), 1), lanes.best_case(*table))},
               build);
  }
  const int threads = block_of(block_threads, target);
  offers.add("general", share(by_reduction(strided)), {.threads = threads, .team = {threads}},
             build);
  return std::move(offers).take();
}

}  // namespace

Family suppress_family() {
  return {.variants = offer};
}

}  // namespace braze::schedule
