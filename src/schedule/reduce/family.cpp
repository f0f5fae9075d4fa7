#include "schedule/cpu/rules.h"
#include "schedule/families.h"
#include "schedule/formula/quotients.h"
#include "schedule/pointwise/rules.h"
#include "schedule/reduce/rules.h"

namespace braze::schedule {
namespace {

Family::Variants reductions(const Formula& dense, const Formula& strided,
                            const device::Target& target) {
  if (!dense.reduces()) {
    return {};
  }

  const bool along_rows = dense.axes.back().reduced;
  if (target.is_cpu()) {
    cpu::Offers offers(dense, strided, target);
    cpu::offer_unrolled(offers);
    (along_rows ? cpu::offer_rows : cpu::offer_columns)(offers);
    cpu::offer_fallbacks(offers);
    return std::move(offers).take();
  }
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
