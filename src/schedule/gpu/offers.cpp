#include "schedule/gpu/offers.h"

#include <algorithm>
#include <bit>

#include "base/format.h"
#include "schedule/formula/indexing.h"

namespace braze::schedule {

void Offers::add(const std::string& name, const SharedTable& table, const Tiling& tiling,
                 Build build) {
  const bool complete = !variants_.empty() && variants_.back().condition == 1;
  if (complete || tiling.condition == 0 || tiling.threads > target_->max_block_threads ||
      tiling.cluster > target_->max_cluster_blocks) {
    return;
  }

  const std::string shape = braze::format("{}x{}x{}x{}", tiling.cluster, tiling.team.size,
                                          tiling.unroll, tiling.lanes.count);
  variants_.push_back({name + " " + shape, tiling.condition,
                       [table, tiling, target = target_, build = std::move(build)] {
                         return build(*table, tiling, *target);
                       }});
}

Tiling where(Tiling tiling, const Expr& condition) {
  tiling.condition = both(tiling.condition, condition);
  return tiling;
}

std::optional<Sliced> as_sliced(const Formula& strided) {
  if (strided.axes.empty()) {
    return std::nullopt;
  }
  const Expr& last = strided.axes.back().index;
  Sliced sliced{strided, 1};
  sym::Substitution ones;
  for (const Term& term : strided.terms) {
    if (const auto* read = term.as<Read>()) {
      // Of all sizes, only strides can be negative.
      const Expr step = substitute(read->offset, {{last, last + 1}}) - read->offset;
      if (std::ranges::count(strided.sizes, step) != 0 && step.bounds().lower < 0) {
        ones[step] = 1;
        sliced.condition = both(sliced.condition, equal(step, 1));
      }
    }
  }
  if (ones.empty()) {
    return std::nullopt;
  }
  map_expressions(sliced.formula, [&](const Expr& expr) { return substitute(expr, ones); });
  return sliced;
}

Tiling tuned(const Table& table, const Lanes& lanes, const Expr& layout) {
  std::vector<Expr> needs = {layout};
  for (const Expr& span : table.formula.spans) {
    needs.push_back(less_equal(span, max_narrow_span));
  }
  if (lanes.count > 1) {
    needs.push_back(equal(aligned_outputs(), 1));
    needs.push_back(lanes.aligned_inputs ? equal(aligned_inputs(), 1) : 1);
  }
  if (lanes.period != 0) {
    needs.push_back(less_equal(lanes.count, lanes.period));
  }
  return {.lanes = lanes, .condition = all_of(needs), .index_type = i32};
}

Tiling in_whole_vectors(const Table& table, const Expr& along, const Sliced& sliced,
                        const device::Target& target) {
  const Lanes lanes{along, natural_lanes(table, along, target.vector_bytes)};
  const Expr& extent = along == row_index() ? table.rows : table.columns;
  return where(tuned(table, lanes, sliced.condition),
               both(lanes.best_case(table), divisible(extent, lanes.count)));
}

std::vector<Expr> streamed_offsets(const Table& table) {
  std::vector<Expr> offsets;
  for (const Write& write : table.formula.writes) {
    offsets.push_back(write.offset);
  }
  for (TermId id = 0; id < table.formula.terms.size(); ++id) {
    if (is_streamed(table, id) && table.formula[id].operands.empty()) {
      offsets.push_back(table.formula[id].as<Read>()->offset);
    }
  }
  return offsets;
}

Lanes following_memory(const Table& table, int count) {
  // A store that straddles vectors costs more than a load that does, so the writes come first.
  for (const Expr& offset : streamed_offsets(table)) {
    const Expr shift = offset - column_index();
    if (!mentions(shift, column_index())) {
      return {column_index(), count, shift};
    }
  }
  return {column_index(), count};
}

int block_of(int wanted, const device::Target& target) {
  return static_cast<int>(std::bit_floor<unsigned>(std::min(wanted, target.max_block_threads)));
}

int resident_blocks(const Tiling& tiling, const device::Target& target) {
  return target.compute_units *
         std::clamp(target.max_unit_threads / tiling.threads, 1, target.max_unit_blocks);
}

std::int64_t folded_blocks(const Tiling& tiling, const device::Target& target) {
  // So many for each that the device holds at once, that the last ones finish close together.
  constexpr std::int64_t waves = 16;
  return waves * target.compute_units * std::max(target.max_unit_threads / tiling.threads, 1);
}

}  // namespace braze::schedule
