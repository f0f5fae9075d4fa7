#include <algorithm>

#include "schedule/cpu/rules.h"
#include "schedule/families.h"
#include "schedule/formula/quotients.h"
#include "schedule/pointwise/rules.h"
#include "schedule/reduce/rules.h"

namespace braze::schedule {
namespace {

/// A shorter axis is unrolled instead.
constexpr int least_vectorised_extent = 8;

/// Whether all that is reduced lies along this kept axis in memory, as in a sum of a transpose, and
/// nothing is written in the order of the axes.
bool lies_along(const Formula& formula, const Axis& axis) {
  int streams = 0;
  for (const Term& term : formula.terms) {
    const auto* read = term.as<Read>();
    if (read != nullptr && mentions(read->offset, formula.axes.back().index)) {
      if (mentions(read->offset - axis.index, axis.index)) {
        return false;
      }
      ++streams;
    }
  }
  return streams > 0 && !axis.reduced && axis.extent.bounds().upper >= least_vectorised_extent &&
         std::ranges::none_of(formula.writes, &Write::per_element);
}

Family::Variants cpu_reductions(Formula dense, Formula strided, const device::Target& target) {
  const auto inner =
      std::ranges::find_if(dense.axes, [&](const Axis& axis) { return lies_along(dense, axis); });
  if (dense.axes.back().reduced && inner != dense.axes.end()) {
    std::rotate(inner, inner + 1, dense.axes.end());
    strided.axes = dense.axes;
  }

  cpu::Offers offers(dense, strided, target);
  cpu::offer_unrolled(offers);
  (dense.axes.back().reduced ? cpu::offer_rows : cpu::offer_columns)(offers);
  cpu::offer_fallbacks(offers);
  return std::move(offers).take();
}

Family::Variants reductions(const Formula& dense, const Formula& strided,
                            const device::Target& target) {
  if (!dense.reduces()) {
    return {};
  }
  if (target.is_cpu()) {
    return cpu_reductions(dense, strided, target);
  }

  const bool along_rows = dense.axes.back().reduced;
  Offers offers(target);
  offer_unrolled(offers, dense);
  (along_rows ? offer_rows : offer_columns)(offers, with_row_divisors_inverted(dense), strided);
  return std::move(offers).take();
}

/// One reduction along rows and one across them, over one read.
Family::Variants crossed_reductions(const std::vector<Formula>& dense,
                                    const device::Target& target) {
  if (!dense[0].reduces() || dense[0].scatter) {
    return {};
  }

  const bool rows_first = dense[0].axes.back().reduced;
  const Formula& along = dense[rows_first ? 0 : 1];
  const Formula& across = dense[rows_first ? 1 : 0];
  if (target.is_cpu()) {
    cpu::Offers offers(along, along, target);
    cpu::offer_both_ways(offers, across);
    return std::move(offers).take();
  }
  Offers offers(target);
  offer_both_ways(offers, along, across);
  return std::move(offers).take();
}

}  // namespace

Family reduce_family() {
  return {.variants = reductions, .joint_variants = crossed_reductions};
}

}  // namespace braze::schedule
