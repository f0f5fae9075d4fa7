#include "loops/passes.h"
#include "loops/slice.h"
#include "loops/walk.h"

namespace braze::loops {
namespace {

void keep_only(Block& block, const std::unordered_set<const Statement*>& live) {
  Block kept;
  kept.reserve(block.size());
  for (Statement& statement : block) {
    if (live.contains(&statement)) {
      for_each_block(statement, [&](Block& inner) { keep_only(inner, live); });
      kept.push_back(std::move(statement));
    }
  }
  block = std::move(kept);
}

}  // namespace

Kernel remove_dead_code(Kernel kernel) {
  const auto has_effect = [&](const Statement& statement) {
    const Store* store = as<Store>(statement);
    return store != nullptr
               ? kernel.buffers[store->access.buffer].space == Space::global
               : as<Barrier>(statement) != nullptr || as<Prefetch>(statement) != nullptr;
  };
  keep_only(kernel.body, backward_slice(kernel, has_effect));
  return kernel;
}

}  // namespace braze::loops
