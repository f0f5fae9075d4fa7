#include "codegen/llvm/outlining.h"

#include <algorithm>
#include <unordered_set>

#include "loops/shared_layout.h"
#include "loops/walk.h"

namespace braze::codegen::llvm {
namespace {

/// A smaller tile leaves registers to spare, and no processor holds a larger one.
constexpr std::int64_t least_tile_vectors = 6;
constexpr std::int64_t most_tile_vectors = 32;

/// Collects the things that are used before any definition.
template <typename Thing>
class Free {
 public:
  explicit Free(std::vector<Thing>& things) : things_(things) {}

  void define(const Thing& thing) { seen_.insert(thing); }
  void use(const Thing& thing) {
    if (seen_.insert(thing).second) {
      things_.push_back(thing);
    }
  }

 private:
  std::vector<Thing>& things_;
  std::unordered_set<Thing> seen_;
};

}  // namespace

bool wants_all_registers(const loops::Block& block, const loops::Kernel& kernel,
                         const device::Target& target) {
  const auto makes_tile = [&](const loops::Statement& statement) {
    const auto* allocate = loops::as<loops::Allocate>(statement);
    const std::int64_t vectors =
        allocate != nullptr ? bytes_of(kernel.buffers[allocate->buffer]) / target.vector_bytes : 0;
    return least_tile_vectors <= vectors && vectors <= most_tile_vectors;
  };
  return std::ranges::any_of(block, makes_tile) && loops::contains<loops::Loop>(block);
}

Captures captures_of(const loops::Block& block) {
  using loops::Role;
  Captures captures;
  Free symbols(captures.symbols);
  Free values(captures.values);
  Free buffers(captures.buffers);

  for_each_statement(block, [&](const loops::Statement& statement) {
    loops::for_each<Role::index>(statement, [&](const sym::Expr& index) {
      std::ranges::for_each(symbols_of(index), [&](const sym::Expr& each) { symbols.use(each); });
    });
    loops::for_each<Role::operand>(statement, [&](loops::Value value) { values.use(value.id); });
    loops::for_each<Role::read>(statement, [&](loops::BufferId id) { buffers.use(id); });
    loops::for_each<Role::write>(statement, [&](loops::BufferId id) { buffers.use(id); });

    loops::for_each<Role::symbol>(statement, [&](const sym::Expr& each) { symbols.define(each); });
    loops::for_each<Role::result>(statement, [&](loops::Value value) { values.define(value.id); });
    loops::for_each<Role::allocation>(statement, [&](loops::BufferId id) { buffers.define(id); });
  });
  return captures;
}

}  // namespace braze::codegen::llvm
