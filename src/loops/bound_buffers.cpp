#include <algorithm>

#include "base/error.h"
#include "loops/knowledge.h"
#include "loops/passes.h"
#include "loops/shared_layout.h"
#include "loops/sizes.h"
#include "loops/walk.h"

namespace braze::loops {
namespace {

/// More than any chip holds, and few enough that totals in bytes cannot overflow.
constexpr std::int64_t max_extent = std::int64_t{1} << 40;

std::int64_t bound(const Kernel& kernel, const Buffer& buffer, const sym::Facts& facts) {
  const std::int64_t upper = facts.bounds(buffer.extent).upper;
  if (upper > max_extent) {
    fail_argument("kernel {}: the {} buffer '{}' has the extent {}, which {}", kernel.name,
                  buffer.space == Space::shared ? "shared" : "local", buffer.name, buffer.extent,
                  upper == sym::no_upper_bound ? "has no constant upper bound"
                                               : format("may be as large as {}", upper));
  }
  return std::max<std::int64_t>(upper, 0);
}

/// Whether the block allocates a buffer whose bound takes a proof.
bool needs_facts(const Kernel& kernel, const Block& block) {
  bool is_needed = false;
  for_each_statement(block, [&](const Statement& statement) {
    const Allocate* allocate = as<Allocate>(statement);
    is_needed |= allocate != nullptr && !kernel.buffers[allocate->buffer].extent.constant();
  });
  return is_needed;
}

void find_bounds(const Kernel& kernel, const Block& block, sym::Facts facts,
                 std::vector<std::int64_t>& bounds) {
  const bool learns = needs_facts(kernel, block);
  for (const Statement& statement : block) {
    if (const Allocate* allocate = as<Allocate>(statement)) {
      bounds[allocate->buffer] = bound(kernel, kernel.buffers[allocate->buffer], facts);
    }
    if (learns) {
      learn(facts, statement);
    }
    for_each<Role::block>(statement, [&](const Block& inner) {
      if (contains<Allocate>(inner)) {
        find_bounds(kernel, inner, learns ? facts_inside(facts, statement, inner) : sym::Facts(),
                    bounds);
      }
    });
  }
}

}  // namespace

Kernel bound_buffers(Kernel kernel) {
  kernel = with_host_sizes(std::move(kernel));

  // A buffer that is never allocated holds nothing.
  std::vector<std::int64_t> bounds(kernel.buffers.size(), 0);
  find_bounds(kernel, kernel.body, launch_facts(kernel), bounds);
  for (BufferId id = 0; id < kernel.buffers.size(); ++id) {
    if (kernel.buffers[id].space != Space::global) {
      kernel.buffers[id].extent = bounds[id];
    }
  }

  lay_out_shared(kernel);
  return kernel;
}

}  // namespace braze::loops
