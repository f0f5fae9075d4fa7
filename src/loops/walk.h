// What each kind of node reads, defines, contains and changes. That is declared here once, and a
// node with no declaration does not compile. Given something that is not const, the functions below
// hand out references that a pass may assign to.
#pragma once

#include <concepts>
#include <type_traits>

#include "loops/ir.h"

namespace braze::loops {

template <typename T, typename Plain>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Plain>;

/// What a part of a node is to it.
enum class Role : std::uint8_t {
  index,       ///< an Expr that it reads. A buffer's extent is none.
  operand,     ///< a Value that it reads
  result,      ///< a Value that it defines
  symbol,      ///< an index that it names: for its blocks, or with none for the statements after it
  block,       ///< a Block directly inside it
  allocation,  ///< the BufferId of a buffer that it makes
  read,        ///< the BufferId of a buffer that it reads
  write,       ///< the BufferId of a buffer that it writes
  effect,  ///< the node itself, if it matters even where nothing reads what it defines or writes
};

/// Calls `visit` with those parts of a node that have one role.
template <Role wanted, typename Visit>
class Parts {
 public:
  explicit Parts(const Visit& visit) : visit_(visit) {}

  void of(MaybeConst<Statement> auto& statement) const {
    std::visit([this](auto& node) { this->of(node); }, statement.node);
  }

 private:
  using enum Role;

  template <Role role>
  void has([[maybe_unused]] auto&... parts) const {
    if constexpr (role == wanted) {
      (visit_(parts), ...);
    }
  }

  template <Role role>
  void has_each(auto& parts) const {
    for (auto& part : parts) {
      has<role>(part);
    }
  }

  template <Role role>
  void has_access(auto& access) const {
    has<role>(access.buffer);
    has<index>(access.index, access.condition);
    if (access.count) {
      has<index>(*access.count);
    }
    if (access.skip) {
      has<index>(*access.skip);
    }
  }

  void of(MaybeConst<Literal> auto& /*node*/) const {}
  void of(MaybeConst<FromIndex> auto& node) const { has<index>(node.index); }
  void of(MaybeConst<Apply> auto& node) const { has_each<operand>(node.operands); }
  void of(MaybeConst<Load> auto& node) const { has_access<read>(node.access); }
  void of(MaybeConst<Pack> auto& node) const { has_each<operand>(node.lanes); }
  void of(MaybeConst<Lane> auto& node) const { has<operand>(node.vector); }
  void of(MaybeConst<Permute> auto& node) const { has<operand>(node.first, node.second); }
  void of(MaybeConst<Fold> auto& node) const { has<operand>(node.vector); }
  void of(MaybeConst<Dot> auto& node) const { has<operand>(node.sums, node.a, node.b); }
  void of(MaybeConst<Shuffle> auto& node) const { has<operand>(node.value); }
  void of(MaybeConst<Vote> auto& node) const { has<operand>(node.value); }

  void of(MaybeConst<Decode> auto& node) const {
    has<operand>(node.codes, node.zero, node.scale);
    has<index>(node.byte);
  }

  void of(MaybeConst<Peer> auto& node) const {
    has<operand>(node.value);
    has<index>(node.block);
  }

  void of(MaybeConst<Let> auto& node) const {
    has<result>(node.value);
    std::visit([this](auto& definition) { this->of(definition); }, node.definition);
  }

  void of(MaybeConst<LetIndex> auto& node) const {
    has<symbol>(node.symbol);
    has<index>(node.index);
  }

  void of(MaybeConst<LetChecked> auto& node) const {
    has<symbol>(node.symbol);
    has<operand>(node.value);
    has<index>(node.limit);
  }

  void of(MaybeConst<LetQuotient> auto& node) const {
    has<symbol>(node.symbol);
    has<index>(node.dividend, node.multiplier);
  }

  void of(MaybeConst<Store> auto& node) const {
    has_access<write>(node.access);
    has<operand>(node.value);
  }

  void of(MaybeConst<Prefetch> auto& node) const {
    has<read>(node.buffer);
    has<index>(node.index);
    has<effect>(node);
  }

  void of(MaybeConst<Loop> auto& node) const {
    has<symbol>(node.variable);
    has<index>(node.begin, node.end, node.step);
    has<block>(node.body);
  }

  void of(MaybeConst<Branch> auto& node) const {
    has<index>(node.condition);
    has<block>(node.then, node.otherwise);
  }

  void of(MaybeConst<Barrier> auto& node) const { has<effect>(node); }
  void of(MaybeConst<Allocate> auto& node) const { has<allocation>(node.buffer); }

  void of(MaybeConst<MatrixMultiply> auto& node) const {
    has<read>(node.sums, node.a.buffer, node.b.buffer);
    has<write>(node.sums);
    has<index>(node.a.offset, node.b.offset);
  }

  void of(MaybeConst<TileCopy> auto& node) const {
    has<symbol>(node.row, node.column);
    has<block>(node.body);
    has<operand>(node.value);
    has<write>(node.tile);
  }

  void of(MaybeConst<TileLoad> auto& node) const {
    has<write>(node.tile);
    has<read>(node.view.buffer);
    has<index>(node.view.offset);
    has_each<index>(node.view.extents);
    has_each<index>(node.view.strides);
    for (auto& windows : node.view.windows) {
      has<index>(windows.count, windows.before);
    }
    has_each<index>(node.start);
    has<index>(node.is_needed, node.apart);
  }

  void of(MaybeConst<Pipeline> auto& node) const {
    has<symbol>(node.variable);
    has<index>(node.steps);
    has<block>(node.load, node.compute);
  }

  void of(MaybeConst<AsyncCopy> auto& node) const {
    has_access<write>(node.to);
    has_access<read>(node.from);
  }

  void of(MaybeConst<AwaitCopies> auto& node) const { has<effect>(node); }

  void of(MaybeConst<Intrinsic> auto& node) const {
    for (auto& place : node.places) {
      has<read>(place.buffer);
      has<write>(place.buffer);
      has<index>(place.index);
    }
    has_each<index>(node.arguments);
    has<effect>(node);
  }

  const Visit& visit_;
};

/// The statement's own parts that have the role, and not those of the statements inside it.
template <Role role, MaybeConst<Statement> S, typename Visit>
void for_each(S& statement, const Visit& visit) {
  Parts<role, Visit>(visit).of(statement);
}

template <Role role>
bool has_any(const Statement& statement) {
  bool found = false;
  for_each<role>(statement, [&](const auto& /*part*/) { found = true; });
  return found;
}

/// Every statement at any depth, each before those inside it.
template <MaybeConst<Block> B, typename Visit>
void for_each_statement(B& block, const Visit& visit) {
  for (auto& statement : block) {
    visit(statement);
    for_each<Role::block>(statement, [&](B& inner) { for_each_statement(inner, visit); });
  }
}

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

/// Whether there is such a node at any depth.
template <typename Node>
bool contains(const Block& block) {
  bool found = false;
  for_each_statement(block,
                     [&](const Statement& statement) { found |= as<Node>(statement) != nullptr; });
  return found;
}

/// The access of a load or a store; otherwise null.
template <MaybeConst<Statement> S>
auto* access_of(S& statement) {
  auto* load = as<Load>(statement);
  auto* store = as<Store>(statement);
  return load ? &load->access : store ? &store->access : nullptr;
}

}  // namespace braze::loops
