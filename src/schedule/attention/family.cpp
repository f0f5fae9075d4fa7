#include <algorithm>

#include "schedule/attention/problem.h"
#include "schedule/families.h"

namespace braze::schedule {
namespace {

/// A thread keeps a quarter of two rows of sums, which at this size is half of its registers.
constexpr std::int64_t largest_head = 256;

/// The least that a GPU's kernel needs in shared memory: five tiles of 8 rows in f32 for each
/// element of a head, and a little for its weights and reductions.
constexpr std::int64_t shared_bytes_for_each_element = 5 * 8 * 4;
constexpr std::int64_t other_shared_bytes = 2048;
constexpr std::int64_t head_step = 32;

Family::Variants offer(const AttentionGroup& group, const device::Target& target) {
  const auto problem = std::make_shared<const attention::Problem>(group, target);
  return target.is_cpu() ? attention::cpu_variants(problem) : attention::gpu_variants(problem);
}

}  // namespace

Family attention_family() {
  return {.attention_variants = offer};
}

std::int64_t largest_attention_head(const device::Target& target) {
  const std::int64_t fitting =
      (target.block_shared_bytes - other_shared_bytes) / shared_bytes_for_each_element;
  return target.is_cpu() ? largest_head : std::min(fitting / head_step * head_step, largest_head);
}

}  // namespace braze::schedule
