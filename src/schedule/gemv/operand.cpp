#include "schedule/gemv/operand.h"

#include <algorithm>

#include "base/rounding.h"

namespace braze::schedule {
namespace {

/// More vectors at once would leave too few registers for the weights that are on their way.
constexpr int max_unroll = 2;

Position row_at(const Expr& row, const Gemv& gemv, const GemvTiling& tiling) {
  return {row, tiling.rows == 1 ? 1 : less(row, gemv.contraction.m)};
}

}  // namespace

StagedOperand::StagedOperand(KernelBuilder& builder, const Gemv& gemv, const GemvTiling& tiling,
                             const device::Target& target)
    : builder_(builder),
      gemv_(gemv),
      target_(target),
      team_{tiling.threads / tiling.rows},
      own_row_(tiling.rows == 1 ? 0 : team_.number()),
      row_position_(row_at(tiling.first_row(gemv) + own_row_, gemv, tiling)),
      is_first_block_(equal(tiling.column_block(gemv), 0)),
      vectors_(static_cast<int>(gemv.contraction.k.value() / gemv.lanes)),
      pieces_(std::max(gemv.run() / gemv.lanes, 1)),
      unroll_(std::min(ceil_div(vectors_, team_.size), max_unroll)),
      buffer_(builder.allocate("operand", loops::Space::shared, gemv.contraction.type,
                               tiling.rows * gemv.contraction.k)) {
  if (!gemv.prologue) {
    return;
  }
  const Formula& formula = gemv.prologue->table.formula;
  row_.emplace(scope_.emplace(gemv.prologue->table, builder), row_position_);
  if (unroll_ * team_.size < vectors_) {
    return;
  }

  for (const Position& position : positions(0)) {
    whole_row_.emplace_back(*row_, position);
  }
  for (const bool wants_constants : {true, false}) {
    for (TermId id = 0; id < std::ssize(formula.terms); ++id) {
      const Read* read = formula[id].as<Read>();
      if (read != nullptr &&
          builder.kernel().buffers[read->buffer].is_constant == wants_constants) {
        std::ranges::for_each(whole_row_, [&](Site& site) { site[id]; });
      }
    }
  }
}

std::vector<Position> StagedOperand::positions(const Expr& first) const {
  std::vector<Position> all;
  for (int i = 0; i < unroll_; ++i) {
    const Expr vector = first + i * team_.size + team_.member();
    all.push_back({vector * gemv_.lanes, less(vector, vectors_), {column_index(), gemv_.lanes}});
  }
  return all;
}

void StagedOperand::for_each_step(const std::function<void(const Expr&)>& body) {
  const int step = unroll_ * team_.size;
  if (step >= vectors_) {
    body(0);
  } else {
    builder_.loop(0, vectors_, step, body, /*unroll=*/2);
  }
}

void StagedOperand::for_each_step_of_sites(const Visit& visit) {
  if (!whole_row_.empty()) {
    return visit(whole_row_);
  }
  for_each_step([&](const Expr& first) {
    std::vector<Site> sites;
    for (const Position& position : positions(first)) {
      sites.emplace_back(*row_, position);
    }
    visit(sites);
  });
}

/// The first vectors of all runs come first, then the second ones, so that threads with
/// neighbouring runs read from different banks.
void StagedOperand::keep(const Position& position, Value value) {
  const Expr vector = position.index / gemv_.lanes;
  const Expr place = vector % pieces_ * (vectors_ / pieces_) + vector / pieces_;
  builder_.store({buffer_, (own_row_ * vectors_ + place) * gemv_.lanes, less(vector, vectors_)},
                 builder_.widen(value, gemv_.lanes));
}

std::vector<Value> StagedOperand::elements(int row, const Expr& run, const Expr& exists) const {
  const int lanes = std::min(gemv_.run(), gemv_.lanes);
  std::vector<Value> all;
  for (int piece = 0; piece < pieces_; ++piece) {
    const Expr index = row * gemv_.contraction.k + (piece * gemv_.runs() + run) * lanes;
    const Value vector = builder_.cast(builder_.load({buffer_, index, exists}, lanes), f32);
    for (int lane = 0; lane < lanes; ++lane) {
      all.push_back(builder_.lane(vector, lane));
    }
  }
  return all;
}

void StagedOperand::fill() {
  if (gemv_.prologue) {
    compute();
  } else {
    copy();
  }
  builder_.barrier();
}

void StagedOperand::copy() {
  for_each_step([&](const Expr& first) {
    const std::vector<Position> places = positions(first);
    std::vector<Value> values;
    values.reserve(places.size());
    for (const Position& place : places) {
      values.push_back(
          gemv_.contraction.a.load(builder_, {0, row_position_.index, place.index, gemv_.lanes,
                                              both(row_position_.exists, place.exists)}));
    }
    for (std::size_t i = 0; i < places.size(); ++i) {
      keep(places[i], values[i]);
    }
  });
}

void StagedOperand::compute() {
  const Table& table = gemv_.prologue->table;
  const Traversal traversal = {
      [&](const Pass&, const Visit& visit) { for_each_step_of_sites(visit); }};
  for (Pass pass : table.passes) {
    std::ranges::for_each(pass.row_terms, [&](TermId id) { (*row_)[id]; });
    if (!pass.reductions.empty()) {
      pass.writes.clear();
      std::vector<Partial> partials = sweep(*scope_, *row_, pass, traversal);
      team_.merge(builder_, target_, partials, /*for_all=*/true);
      define_results(*scope_, *row_, pass, partials);
    }
  }

  for_each_step_of_sites([&](std::span<Site> sites) {
    for (TermId id = 0; id < std::ssize(table.formula.terms); ++id) {
      if (is_streamed(table, id)) {
        std::ranges::for_each(sites, [&](Site& site) { site[id]; });
      }
    }
    for (Site& site : sites) {
      keep(site.place(), site[gemv_.prologue->operand]);
    }
    builder_.when(is_first_block_, [&] {
      for (const Pass& pass : table.passes) {
        for (const Write& write : pass.writes) {
          std::ranges::for_each(sites, [&](Site& site) { site.write(write); });
        }
      }
    });
  });
  builder_.when(both(is_first_block_, equal(team_.member(), 0)), [&] {
    std::ranges::for_each(table.row_writes, [&](const Write& write) { row_->write(write); });
  });
}

}  // namespace braze::schedule
