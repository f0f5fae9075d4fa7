#include <unordered_set>

#include "base/format.h"
#include "loops/knowledge.h"
#include "loops/opaque.h"
#include "loops/passes.h"
#include "loops/sizes.h"
#include "loops/walk.h"

namespace braze::loops {
namespace {

/// Products of sums are multiplied out, so names that build on each other must stop somewhere. An
/// address of rank 8 with a stride for each axis has some 25 nodes.
constexpr int max_inlined_nodes = 64;

bool has_at_most(const Expr& expr, int& nodes) {
  if (--nodes < 0) {
    return false;
  }
  for (const Expr& operand : expr.operands()) {
    if (!has_at_most(operand, nodes)) {
      return false;
    }
  }
  return true;
}

/// What is known in one block, and the indices already simplified by it.
struct Context {
  sym::Facts facts;
  sym::Substitution simplified;
};

class Simplifier {
 public:
  explicit Simplifier(Kernel& kernel) : kernel_(kernel) {
    for (const SizeArgument& size : kernel.sizes) {
      names_.insert(size.symbol.name());
    }
  }

  /// Moves what is left of `block` to the end of `out`.
  void add_block(Block& block, sym::Facts facts, Block& out) {
    Context context{std::move(facts)};
    for (Statement& statement : block) {
      add_statement(statement, context, out);
    }
  }

 private:
  Expr simplified(const Expr& index, Context& context) const {
    if (index.constant()) {
      return index;
    }
    const auto [entry, is_new] = context.simplified.try_emplace(index);
    if (is_new) {
      entry->second = context.facts.simplify(substitute(index, meanings_));
    }
    return entry->second;
  }

  void add_statement(Statement& statement, Context& context, Block& out) {
    const sym::Facts& facts = context.facts;
    for_each<Role::index>(statement, [&](Expr& index) { index = simplified(index, context); });

    if (const LetIndex* let = as<LetIndex>(statement); let != nullptr && can_inline(*let, facts)) {
      meanings_[let->symbol] = let->index;
    } else if (as<Loop>(statement) != nullptr) {
      add_loop(statement, facts, out);
    } else if (as<Branch>(statement) != nullptr) {
      add_branch(statement, facts, out);
    } else if (has_any<Role::block>(statement)) {
      add_compound(statement, facts, out);
    } else if (access_of(statement) != nullptr) {
      add_access(statement, facts, out);
    } else {
      if (const Allocate* allocate = as<Allocate>(statement)) {
        // A limit that is proved to have no effect may be all that bounds the extent.
        Expr& extent = kernel_.buffers[allocate->buffer].extent;
        const std::int64_t limit = extent.bounds().upper;
        extent = min(simplified(extent, context), limit);
      }
      for_each<Role::symbol>(statement, [&](Expr& symbol) { make_unique(symbol); });
      learn(context.facts, statement);
      out.push_back(std::move(statement));
    }
  }

  /// A name stays if its declaration tells more than can be proved.
  static bool can_inline(const LetIndex& let, const sym::Facts& facts) {
    int nodes = max_inlined_nodes;
    if (is_opaque(let) || !has_at_most(let.index, nodes)) {
      return false;
    }
    const sym::Interval proved = facts.bounds(let.index);
    return let.index.constant() || (intersection(proved, let.symbol.bounds()) == proved &&
                                    facts.divisor(let.index) % let.symbol.divisor() == 0);
  }

  /// Sibling blocks may become one, so no name may be defined twice.
  void make_unique(Expr& symbol) {
    std::string name = symbol.name();
    while (!names_.insert(name).second) {
      name += format("_{}", names_.size());
    }
    Expr& meaning = meanings_[symbol];
    meaning = sym::symbol(name, symbol.bounds(), symbol.divisor());
    symbol = meaning;
  }

  void add_loop(Statement& statement, const sym::Facts& facts, Block& out) {
    Loop& loop = *as<Loop>(statement);
    const Expr runs = facts.simplify(less(loop.begin, loop.end));
    if (runs == 0) {
      return;
    }

    if (facts.proves(less_equal(loop.end, loop.begin + loop.step))) {
      meanings_[loop.variable] = loop.begin;
      Statement once{Branch{runs, std::move(loop.body)}};
      add_branch(once, facts, out);
    } else {
      make_unique(loop.variable);
      add_compound(statement, facts, out);
    }
  }

  void add_branch(Statement& statement, const sym::Facts& facts, Block& out) {
    Branch& branch = *as<Branch>(statement);
    if (branch.condition.constant()) {
      add_block(branch.condition == 0 ? branch.otherwise : branch.then, facts, out);
    } else {
      add_compound(statement, facts, out);
    }
  }

  void add_compound(Statement& statement, const sym::Facts& facts, Block& out) {
    for_each<Role::block>(statement, [&](Block& block) {
      if (!block.empty()) {
        Block result;
        add_block(block, facts_inside(facts, statement, block), result);
        block = std::move(result);
      }
    });
    out.push_back(std::move(statement));
  }

  static void add_access(Statement& statement, const sym::Facts& facts, Block& out) {
    Let* let = as<Let>(statement);
    const Type type = let != nullptr ? let->value.type : as<Store>(statement)->value.type;
    Access& access = *access_of(statement);

    // A count that never cuts the vector in two is only a condition.
    if (access.count && (facts.divisor(*access.count) % type.lanes == 0 ||
                         facts.proves(sym::less_equal(type.lanes, *access.count)) ||
                         facts.proves(less_equal(*access.count, 0)))) {
      access.condition = facts.simplify(both(access.condition, sym::less(0, *access.count)));
      access.count.reset();
    }

    if (access.condition == 0) {
      if (let == nullptr) {
        return;
      }
      let->definition = Literal{Scalar::from_integer(type.element, 0)};
    }
    out.push_back(std::move(statement));
  }

  Kernel& kernel_;
  /// What each symbol defined so far has become.
  sym::Substitution meanings_;
  std::unordered_set<std::string> names_;
};

}  // namespace

Kernel simplify(Kernel kernel) {
  kernel = with_host_sizes(std::move(kernel));
  Block body;
  Simplifier(kernel).add_block(kernel.body, launch_facts(kernel), body);
  kernel.body = std::move(body);
  return kernel;
}

}  // namespace braze::loops
