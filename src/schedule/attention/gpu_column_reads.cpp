#include "schedule/attention/gpu_column_reads.h"

#include <algorithm>

#include "base/dtype.h"

namespace braze::schedule::attention {
namespace {

/// More would take the room of a stage of the pipeline.
constexpr std::size_t most_staged = 4;

}  // namespace

ColumnReads::ColumnReads(const Problem& problem, const Tiling& tiling)
    : problem_(problem), tiling_(tiling) {
  const Scores& scores = problem.scores;
  const Formula& formula = scores.table.formula;
  std::vector<TermId> always = scores.plain_weights;
  if (scores.factor) {
    always.push_back(*scores.factor);
  }

  for (TermId id = 0; id < std::ssize(formula.terms); ++id) {
    const auto* read = formula[id].as<Read>();
    const auto varies = [&](const Expr& index) { return varies_with(formula, id, index); };
    if (read == nullptr || read->buffer < 0 || !formula[id].operands.empty() ||
        !varies(column_index()) || varies(row_index()) ||
        (RowTiles(problem, tiling).group > 1 && varies(attention_head()))) {
      continue;
    }
    terms_.push_back(id);
    if (tiling.loads_views && staged_.size() < most_staged) {
      staged_.push_back({id, formula[id].type});
      is_always_needed_ =
          is_always_needed_ || std::ranges::any_of(always, [&](TermId root) {
            return involves(formula, root, [&](const Term& term) { return &term == &formula[id]; });
          });
    }
  }
}

std::int64_t ColumnReads::shared_bytes() const {
  std::int64_t bytes = 0;
  for (const Staged& each : staged_) {
    bytes += static_cast<std::int64_t>(size_of(each.type));
  }
  return bytes * tiling_.scores.rows.warps * tiling_.columns();
}

void ColumnReads::allocate(KernelBuilder& builder) {
  for (Staged& each : staged_) {
    each.shared = builder.allocate("column_reads", loops::Space::shared, each.type,
                                   tiling_.scores.rows.warps * tiling_.columns());
  }
}

Expr ColumnReads::column_in(int turn) const {
  const int threads = tiling_.scores.warp_threads();
  return turn * threads + loops::thread_index() % threads;
}

Expr ColumnReads::start_of_warp() const {
  return loops::thread_index() / tiling_.scores.warp_threads() * tiling_.columns();
}

void ColumnReads::load(KernelBuilder& builder, Site& row, const Expr& left, const Expr& is_plain) {
  is_needed_ = staged_.empty() ? 0 : is_always_needed_ ? 1 : sym::equal(is_plain, 0);
  for (Staged& each : staged_) {
    each.own = builder.allocate("own_reads", loops::Space::local, each.type, turns());
  }
  builder.when(is_needed_, [&] {
    for (int turn = 0; turn < turns(); ++turn) {
      const Expr column = builder.name(left + column_in(turn));
      Site site(row, {column, sym::less(column, problem_.layout.columns), {column_index()}});
      for (const Staged& each : staged_) {
        builder.store({each.own, turn}, site[each.term]);
      }
    }
  });
}

void ColumnReads::share(KernelBuilder& builder) const {
  builder.when(is_needed_, [&] {
    builder.barrier(tiling_.scores.warp_threads());
    for (const Staged& each : staged_) {
      for (int turn = 0; turn < turns(); ++turn) {
        builder.store({each.shared, start_of_warp() + column_in(turn),
                       sym::less(column_in(turn), tiling_.columns())},
                      builder.load({each.own, turn}));
      }
    }
    builder.barrier(tiling_.scores.warp_threads());
  });
}

void ColumnReads::define(KernelBuilder& builder, Site& run, int slot) const {
  const Expr place = start_of_warp() + tiling_.scores.column_of(loops::thread_index(), slot);
  for (const Staged& each : staged_) {
    run.define(each.term, builder.load({each.shared, place}, run.lanes()));
  }
}

}  // namespace braze::schedule::attention
