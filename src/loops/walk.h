// What each kind of statement reads, defines and contains. Given something that is not const, these
// hand out references that a pass may assign to.
#pragma once

#include <concepts>
#include <type_traits>

#include "loops/ir.h"

namespace braze::loops {

template <typename T, typename Plain>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Plain>;

/// The statement as a Node, or if it is a Let, its definition as one; otherwise null.
template <typename Node, MaybeConst<Statement> S>
auto* as(S& statement) {
  if constexpr (std::is_convertible_v<Node, Definition>) {
    auto* let = std::get_if<Let>(&statement.node);
    return let ? std::get_if<Node>(&let->definition) : nullptr;
  } else {
    return std::get_if<Node>(&statement.node);
  }
}

/// That of a load or a store; otherwise null.
template <MaybeConst<Statement> S>
auto* access_of(S& statement) {
  auto* load = as<Load>(statement);
  auto* store = as<Store>(statement);
  return load ? &load->access : store ? &store->access : nullptr;
}

/// The index that the statement names, or a loop's variable; otherwise null.
template <MaybeConst<Statement> S>
auto* symbol_of(S& statement) {
  auto* index = as<LetIndex>(statement);
  auto* checked = as<LetChecked>(statement);
  auto* quotient = as<LetQuotient>(statement);
  auto* loop = as<Loop>(statement);
  return index      ? &index->symbol
         : checked  ? &checked->symbol
         : quotient ? &quotient->symbol
         : loop     ? &loop->variable
                    : nullptr;
}

/// The indices that the statement itself reads. A buffer's extent is not among them.
template <MaybeConst<Statement> S, typename Visit>
void for_each_index(S& statement, const Visit& visit) {
  if (auto* access = access_of(statement)) {
    visit(access->index);
    visit(access->condition);
    if (access->count) {
      visit(*access->count);
    }
  } else if (auto* from = as<FromIndex>(statement)) {
    visit(from->index);
  } else if (auto* peer = as<Peer>(statement)) {
    visit(peer->block);
  } else if (auto* prefetch = as<Prefetch>(statement)) {
    visit(prefetch->index);
  } else if (auto* let = as<LetIndex>(statement)) {
    visit(let->index);
  } else if (auto* checked = as<LetChecked>(statement)) {
    visit(checked->limit);
  } else if (auto* quotient = as<LetQuotient>(statement)) {
    visit(quotient->dividend);
    visit(quotient->multiplier);
  } else if (auto* loop = as<Loop>(statement)) {
    visit(loop->begin);
    visit(loop->end);
    visit(loop->step);
  } else if (auto* branch = as<Branch>(statement)) {
    visit(branch->condition);
  }
}

/// The values that the statement itself reads.
template <MaybeConst<Statement> S, typename Visit>
void for_each_operand(S& statement, const Visit& visit) {
  if (auto* apply = as<Apply>(statement)) {
    for (auto& operand : apply->operands) {
      visit(operand);
    }
  } else if (auto* pack = as<Pack>(statement)) {
    for (auto& lane : pack->lanes) {
      visit(lane);
    }
  } else if (auto* lane = as<Lane>(statement)) {
    visit(lane->vector);
  } else if (auto* permute = as<Permute>(statement)) {
    visit(permute->first);
    visit(permute->second);
  } else if (auto* fold = as<Fold>(statement)) {
    visit(fold->vector);
  } else if (auto* shuffle = as<Shuffle>(statement)) {
    visit(shuffle->value);
  } else if (auto* peer = as<Peer>(statement)) {
    visit(peer->value);
  } else if (auto* checked = as<LetChecked>(statement)) {
    visit(checked->value);
  } else if (auto* store = as<Store>(statement)) {
    visit(store->value);
  }
}

/// The blocks directly inside the statement.
template <MaybeConst<Statement> S, typename Visit>
void for_each_block(S& statement, const Visit& visit) {
  if (auto* loop = as<Loop>(statement)) {
    visit(loop->body);
  } else if (auto* branch = as<Branch>(statement)) {
    visit(branch->then);
    visit(branch->otherwise);
  }
}

/// Every statement at any depth, each before those inside it.
template <MaybeConst<Block> B, typename Visit>
void for_each_statement(B& block, const Visit& visit) {
  for (auto& statement : block) {
    visit(statement);
    for_each_block(statement, [&](B& inner) { for_each_statement(inner, visit); });
  }
}

}  // namespace braze::loops
