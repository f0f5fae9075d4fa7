#include "schedule/cpu/rules.h"
#include "schedule/families.h"
#include "schedule/pointwise/rules.h"

namespace braze::schedule {
namespace {

Family::Variants alone(const Formula& dense, const Formula& strided, const device::Target& target) {
  if (target.is_cpu()) {
    cpu::Offers offers(dense, strided, target);
    cpu::offer_pointwise(offers);
    cpu::offer_fallbacks(offers);
    return std::move(offers).take();
  }
  Offers offers(target);
  offer_pointwise(offers, dense, strided);
  return std::move(offers).take();
}

/// It saves only launches, which cost a CPU next to nothing.
Family::Variants together(const std::vector<Formula>& dense, const device::Target& target) {
  if ((dense[0].reduces() && !dense[0].scatter) || target.is_cpu()) {
    return {};
  }
  return {horizontal_variant(dense, target)};
}

}  // namespace

Family pointwise_family() {
  return {.variants = alone, .joint_variants = together};
}

}  // namespace braze::schedule
