#include "loops/slice.h"

#include <algorithm>
#include <unordered_set>

#include "loops/walk.h"

namespace braze::loops {
namespace {

class Slicer {
 public:
  /// From the end to the start, since each thing is defined before it is used.
  Block slice(const Block& block) {
    Block kept;
    for (auto original = block.rbegin(); original != block.rend(); ++original) {
      Statement statement = *original;
      bool is_needed = as<TileLoad>(statement) != nullptr;
      for_each<Role::block>(statement, [&](Block& inner) {
        inner = slice(inner);
        is_needed |= !inner.empty();
      });
      for_each<Role::symbol>(statement,
                             [&](const Expr& symbol) { is_needed |= symbols_.contains(symbol); });
      for_each<Role::result>(statement,
                             [&](const Value& value) { is_needed |= values_.contains(value.id); });
      if (is_needed) {
        note_operands(statement);
        kept.push_back(std::move(statement));
      }
    }
    std::ranges::reverse(kept);
    return kept;
  }

 private:
  void note_operands(const Statement& statement) {
    for_each<Role::operand>(statement, [&](const Value& value) { values_.insert(value.id); });
    for_each<Role::index>(statement, [&](const Expr& index) {
      std::ranges::copy(symbols_of(index), std::inserter(symbols_, symbols_.end()));
    });
  }

  std::unordered_set<Expr> symbols_;
  std::unordered_set<int> values_;
};

}  // namespace

Block slice_loads(const Block& body) {
  int ids = 0;
  for_each_statement(body, [&](const Statement& statement) {
    for_each<Role::result>(statement,
                           [&](const Value& value) { ids = std::max(ids, value.id + 1); });
  });

  Block slice = Slicer().slice(body);
  for_each_statement(slice, [&](Statement& statement) {
    for_each<Role::result>(statement, [&](Value& value) { value.id += ids; });
    for_each<Role::operand>(statement, [&](Value& value) { value.id += ids; });
  });
  return slice;
}

}  // namespace braze::loops
