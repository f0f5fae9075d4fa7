#include "schedule/gemv/results.h"

#include "schedule/scatter/rules.h"

namespace braze::schedule {

Results::WorkSite::WorkSite(KernelBuilder& builder, const Consumers::Work& work, const Expr& at_row,
                            const Expr& place, const Expr& is_inside)
    : exists(both(is_inside,
                  substitute(work.exists, {{row_index(), at_row}, {column_index(), place}}))),
      scope(work.table, builder),
      row(scope, {at_row, exists}),
      site(row, {place}) {}

Results::Results(KernelBuilder& builder, const Gemv& gemv, const GemvTiling& tiling)
    : builder_(builder),
      gemv_(gemv),
      tiling_(tiling),
      own_row_(tiling.rows == 1 ? 0 : loops::thread_index() / tiling.block_places(gemv)),
      own_place_(loops::thread_index() % tiling.block_places(gemv)),
      exists_(sym::all_of({less(loops::thread_index(), tiling.rows * tiling.block_places(gemv)),
                           less(tiling.first_row(gemv) + own_row_, gemv.contraction.m),
                           less(first_place() + own_place_, gemv.places())})) {
  const Expr row = tiling.first_row(gemv) + own_row_;
  const Expr place = first_place() + own_place_;
  for (const Consumers::Work& work : gemv.consumers.works) {
    works_.emplace_back(builder, work, row, place, exists_);
  }

  const ColumnParts& parts = gemv.consumers.parts;
  const auto& bias = gemv.contraction.epilogue.bias;
  for (int part = 0; bias && part < parts.count; ++part) {
    biases_.push_back(bias(builder, {0, row, parts.column(place, part), 1, exists_}));
  }
}

Expr Results::first_place() const {
  return tiling_.column_block(gemv_) * tiling_.block_places(gemv_);
}

Expr Results::column_at(const Expr& slot) const {
  const ColumnParts& parts = gemv_.consumers.parts;
  if (parts.count == 1) {
    return first_place() + slot;
  }
  const int turn = tiling_.places_in_turn(gemv_);
  const Expr place = first_place() + slot / (turn * gemv_.part_slots()) * turn + slot % turn;
  const Expr part = slot / turn % gemv_.part_slots();
  return parts.column(place, 0) + min(part, parts.count - 1) * parts.width;
}

void Results::read_inputs() {
  for (WorkSite& work : works_) {
    const Formula& formula = work.scope.table.formula;
    for (TermId id = 0; id < std::ssize(formula.terms); ++id) {
      // One whose place depends on another would hold the warp up.
      const Term& term = formula[id];
      if (term.as<Read>() != nullptr && term.operands.empty() &&
          !gemv_.consumers.part_read_by(term)) {
        work.site[id];
      }
    }
  }
}

void Results::finish(const std::function<void(const Expr&, Accumulator&)>& add_up) {
  builder_.when(exists_, [&] {
    const int turn = tiling_.places_in_turn(gemv_);
    std::vector<Value> sums;
    for (int part = 0; part < gemv_.consumers.parts.count; ++part) {
      Accumulator total(builder_, Reducer::sum, f32, 1);
      if (!biases_.empty()) {
        total.add({biases_[part]});
      }
      const Expr slot = (own_place_ / turn * gemv_.part_slots() + part) * turn + own_place_ % turn;
      add_up(own_row_ * tiling_.block_columns() + slot, total);
      sums.push_back(total.partial().state[0]);
    }

    for (WorkSite& work : works_) {
      builder_.when(work.exists, [&] {
        const Formula& formula = work.scope.table.formula;
        for (TermId id = 0; id < std::ssize(formula.terms); ++id) {
          if (const std::optional<int> part = gemv_.consumers.part_read_by(formula[id])) {
            work.site.define(id, builder_.cast(sums[*part], formula[id].type));
          }
        }
        write_or_update(work.scope, work.site);
      });
    }
  });
}

}  // namespace braze::schedule
