#include "loops/slice.h"

#include <unordered_map>

#include "loops/walk.h"

namespace braze::loops {
namespace {

using Statements = std::vector<const Statement*>;

/// Where each thing that a statement can read comes from.
struct Sources {
  explicit Sources(const Kernel& kernel) : buffers(kernel.buffers.size()) {
    for_each_statement(kernel.body, [&](const Statement& statement) { add(statement); });
  }

  void add(const Statement& statement) {
    if (const Let* let = as<Let>(statement)) {
      values[let->value.id] = &statement;
    } else if (const Store* store = as<Store>(statement)) {
      buffers[store->access.buffer].push_back(&statement);
    } else if (const Allocate* allocate = as<Allocate>(statement)) {
      buffers[allocate->buffer].push_back(&statement);
    } else if (symbol_of(statement) != nullptr && as<Loop>(statement) == nullptr) {
      indices[*symbol_of(statement)].push_back(&statement);
    }

    for_each_block(statement, [&](const Block& block) {
      for (const Statement& inner : block) {
        parents[&inner] = &statement;
      }
    });
  }

  std::unordered_map<int, const Statement*> values;
  /// Blocks side by side may each define a name.
  std::unordered_map<Expr, Statements> indices;
  std::vector<Statements> buffers;
  std::unordered_map<const Statement*, const Statement*> parents;
};

}  // namespace

std::unordered_set<const Statement*> backward_slice(
    const Kernel& kernel, const std::function<bool(const Statement&)>& is_root) {
  Statements pending;
  for_each_statement(kernel.body, [&](const Statement& statement) {
    if (is_root(statement)) {
      pending.push_back(&statement);
    }
  });
  if (pending.empty()) {
    return {};
  }

  Sources sources(kernel);
  const auto take = [&](Statements& statements) {
    pending.insert(pending.end(), statements.begin(), statements.end());
    statements.clear();
  };
  const auto need_index = [&](const Expr& index) {
    if (!sources.indices.empty()) {
      for (const Expr& symbol : symbols_of(index)) {
        if (const auto found = sources.indices.find(symbol); found != sources.indices.end()) {
          take(found->second);
        }
      }
    }
  };

  std::unordered_set<const Statement*> slice;
  while (!pending.empty()) {
    const Statement& statement = *pending.back();
    pending.pop_back();
    if (!slice.insert(&statement).second) {
      continue;
    }

    for_each_index(statement, need_index);
    for_each_operand(statement,
                     [&](const Value& value) { pending.push_back(sources.values.at(value.id)); });
    if (const Load* load = as<Load>(statement)) {
      take(sources.buffers[load->access.buffer]);
    } else if (const Allocate* allocate = as<Allocate>(statement)) {
      need_index(kernel.buffers[allocate->buffer].extent);
    }
    if (const auto parent = sources.parents.find(&statement); parent != sources.parents.end()) {
      pending.push_back(parent->second);
    }
  }
  return slice;
}

}  // namespace braze::loops
