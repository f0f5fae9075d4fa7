#include <algorithm>
#include <iterator>

#include "schedule/families.h"
#include "schedule/scatter/rules.h"

namespace braze::schedule {

Family scatter_family() {
  return {.variants = [](const Formula& dense, const Formula& strided,
                         const device::Target& target) -> Family::Variants {
    if (!dense.scatter) {
      return {};
    }
    Family::Variants variants;
    if (target.is_cpu()) {
      cpu::Offers offers(dense, strided, target);
      cpu::offer_slice_scatters(offers);
      variants = std::move(offers).take();
    }
    Offers offers(target);
    offer_scatters(offers, dense, strided);
    std::ranges::move(std::move(offers).take(), std::back_inserter(variants));
    return variants;
  }};
}

}  // namespace braze::schedule
