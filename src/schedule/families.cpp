#include "schedule/families.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace braze::schedule {
namespace {

/// Every general variant fits in a block of this size.
constexpr int least_block_limit = 32;

auto families() {
#define BRAZE_LIST_FAMILY(name) name##_family(),
  return std::array{BRAZE_SCHEDULE_FAMILIES(BRAZE_LIST_FAMILY)};
#undef BRAZE_LIST_FAMILY
}

/// What the families offer through one of their functions.
template <typename Member, typename... Arguments>
std::vector<Variant> gather(Member member, const Arguments&... arguments) {
  std::vector<Variant> all;
  for (const Family& family : families()) {
    if (family.*member != nullptr) {
      std::ranges::move((family.*member)(arguments...), std::back_inserter(all));
    }
    if (!all.empty() && all.back().condition == 1 && all.back().library.empty()) {
      break;
    }
  }
  return all;
}

}  // namespace

std::vector<Variant> variants(const Formula& dense, const Formula& strided,
                              const device::Target& target) {
  if (!target.is_cpu() && target.max_block_threads < least_block_limit) {
    fail(ErrorKind::unsupported, "programs need blocks of {} threads, and {} allows {}",
         least_block_limit, target.name, target.max_block_threads);
  }
  return gather(&Family::variants, dense, strided, target);
}

std::vector<Variant> variants(const Anchored& group, const device::Target& target) {
  return gather(&Family::anchored_variants, group, target);
}

std::vector<Variant> variants(const AttentionGroup& group, const device::Target& target) {
  return gather(&Family::attention_variants, group, target);
}

std::vector<Variant> joint_variants(const std::vector<Formula>& dense,
                                    const device::Target& target) {
  return gather(&Family::joint_variants, dense, target);
}

bool takes_chains(const Anchor& anchor, DType type, const device::Target& target) {
  return std::ranges::any_of(families(), [&](const Family& family) {
    return family.takes_chains != nullptr && family.takes_chains(anchor, type, target);
  });
}

std::vector<Variant> chained_variants(const Chain& chain, const device::Target& target) {
  return gather(&Family::chained_variants, chain, target);
}

std::vector<Packing> packings(const Anchored& group, const device::Target& target) {
  std::vector<Packing> wanted;
  for (const Family& family : families()) {
    if (wanted.empty() && family.packings != nullptr) {
      wanted = family.packings(group, target);
    }
  }
  return wanted;
}

Acceptance acceptance(const Anchor& anchor, DType type, const device::Target& target) {
  for (const Family& family : families()) {
    if (family.acceptance == nullptr) {
      continue;
    }
    if (const std::optional<Acceptance> answer = family.acceptance(anchor, type, target)) {
      return *answer;
    }
  }
  return {};
}

}  // namespace braze::schedule
