#include "schedule/families.h"
#include "schedule/scan/rules.h"

namespace braze::schedule {

Family scan_family() {
  return {.variants = [](const Formula& dense, const Formula& strided,
                         const device::Target& target) -> Family::Variants {
    if (!dense.scan()) {
      return {};
    }
    if (target.is_cpu()) {
      cpu::Offers offers(dense, strided, target);
      cpu::offer_scans(offers);
      return std::move(offers).take();
    }
    Offers offers(target);
    offer_scans(offers, dense, strided);
    return std::move(offers).take();
  }};
}

}  // namespace braze::schedule
