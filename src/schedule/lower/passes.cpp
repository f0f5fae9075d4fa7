#include "schedule/lower/passes.h"

namespace braze::schedule {

Accumulator::Accumulator(KernelBuilder& builder, Reducer reducer, DType type, int lanes)
    : builder_(builder), reducer_(reducer), type_(type), lanes_(lanes) {
  State state;
  for (const Scalar& part : reducer_identity(reducer, type)) {
    parts_.push_back(builder.allocate("total", loops::Space::local, part.type(), lanes));
    state.push_back(builder.literal(part));
  }
  set(state);
}

Accumulator::Accumulator(KernelBuilder& builder, const Partial& start)
    : Accumulator(builder, start.reducer, start.state[0].type.element, start.state[0].type.lanes) {
  set(start.state);
}

void Accumulator::add(State state) {
  const std::vector<Scalar> empty = reducer_identity(reducer_, type_);
  for (std::size_t i = 0; i < state.size(); ++i) {
    state[i] = builder_.cast(state[i], empty[i].type());
  }
  set(merge(builder_, reducer_, partial().state, state));
}

State Accumulator::or_empty(Value condition, State state) const {
  const std::vector<Scalar> empty = reducer_identity(reducer_, type_);
  for (std::size_t i = 0; i < state.size(); ++i) {
    state[i] = builder_.apply(
        ScalarOp::select,
        {condition, builder_.cast(state[i], empty[i].type()), builder_.literal(empty[i])});
  }
  return state;
}

Partial Accumulator::partial() const {
  Partial partial{reducer_};
  for (const loops::BufferId part : parts_) {
    partial.state.push_back(builder_.load({part, 0}, lanes_));
  }
  return partial;
}

void Accumulator::set(const State& state) {
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    builder_.store({parts_[i], 0}, builder_.widen(state[i], lanes_));
  }
}

std::vector<Partial> partials_of(const std::vector<Accumulator>& totals) {
  std::vector<Partial> partials;
  partials.reserve(totals.size());
  for (const Accumulator& total : totals) {
    partials.push_back(total.partial());
  }
  return partials;
}

Elements elements_at(KernelBuilder& builder, Site& site, const Reduction& reduction,
                     const std::optional<Value>& mask) {
  Elements elements{builder.widen(site[reduction.operand], site.lanes()), mask};
  if (searches(reduction.reducer)) {
    const Position& place = site.place();
    const int step = place.lanes.along == column_index() ? 1 : 0;
    elements.column = builder.index(place.index, builder.kernel().index_type, site.lanes(), step);
  }
  return elements;
}

std::vector<Partial> sweep(Scope& scope, Site& row, const Pass& pass, const Traversal& traversal) {
  KernelBuilder& builder = scope.builder;
  const Formula& formula = scope.table.formula;
  for (const TermId id : pass.row_terms) {
    row[id];
  }

  std::vector<Accumulator> totals;
  for (const Reduction& reduction : pass.reductions) {
    const DType type = formula[reduction.operand].type;
    const bool wide = traversal.wide_sums && type == f32 && reduction.reducer == Reducer::sum;
    totals.emplace_back(builder, reduction.reducer, wide ? f64 : type, traversal.partial_lanes);
  }

  traversal.sweep(pass, [&](std::span<Site> sites) {
    for (const TermId id : pass.terms) {
      if (is_streamed(scope.table, id)) {
        for (Site& site : sites) {
          site[id];
        }
      }
    }

    for (std::size_t i = 0; i < totals.size(); ++i) {
      std::vector<Elements> elements;
      for (Site& site : sites) {
        elements.push_back(elements_at(builder, site, pass.reductions[i], site.mask()));
      }
      const bool across_lanes = traversal.partial_lanes == 1;
      totals[i].add(reduce_elements(builder, pass.reductions[i].reducer, elements, across_lanes));
    }

    for (Site& site : sites) {
      site.write(pass.writes);
    }
  });
  return partials_of(totals);
}

void define_results(Scope& scope, Site& row, const Pass& pass, const std::vector<Partial>& totals) {
  for (std::size_t i = 0; i < totals.size(); ++i) {
    for (const TermId id : pass.reductions[i].results) {
      const Term& term = scope.table.formula[id];
      row.define(id, scope.builder.cast(totals[i].state[term.as<Reduce>()->part], term.type));
    }
  }
}

void compute_row(Scope& scope, Site& row, const Traversal& traversal, const Expr& leads) {
  for (const Pass& pass : scope.table.passes) {
    std::vector<Partial> partials = sweep(scope, row, pass, traversal);
    traversal.merge(partials);
    define_results(scope, row, pass, partials);
  }

  if (!scope.table.row_writes.empty()) {
    scope.builder.when(leads, [&] {
      for (const Write& write : scope.table.row_writes) {
        row.write(write);
      }
    });
  }
}

}  // namespace braze::schedule
