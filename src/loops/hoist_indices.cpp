// Every index ends as a constant, or a symbol plus a constant. The constant is left out of the name
// so that the accesses of an unrolled loop share one address and differ by immediate offsets.
// An index into a swizzled tile has a symbol for each of its swizzle_parts.
//
// Two families of expression meet here and are never mixed: those of the kernel as it came, which
// the facts are about, and those over the new symbols, whose declarations say what was proved.

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/format.h"
#include "loops/knowledge.h"
#include "loops/passes.h"
#include "loops/shared_layout.h"
#include "loops/sizes.h"
#include "loops/walk.h"
#include "symbolic/polynomial.h"

namespace braze::loops {
namespace {

using sym::Kind;

/// An expression over new symbols, and how many blocks deep it must stay.
struct Placed {
  Expr expr;
  int depth = 0;
};

/// A block that is being rebuilt. What is hoisted to it goes at its present end.
struct Level {
  sym::Facts facts;
  std::unordered_map<Expr, Placed> names;
  Block statements;
};

/// A product of things that the host does not know, times an expression that it does.
struct Term {
  Expr unknown;
  Expr scale;
};

class Hoister {
 public:
  explicit Hoister(Kernel& kernel) : kernel_(kernel) {
    for (const SizeArgument& size : kernel.sizes) {
      on_host_[size.symbol] = true;
    }
  }

  void run() {
    levels_.push_back({launch_facts(kernel_)});
    for (const Expr& symbol : {thread_index(), warp_index(), block_index(), block_count()}) {
      levels_[0].names[symbol] = {symbol};
    }
    rebuild(kernel_.body);
    kernel_.sizes = std::move(arguments_);
  }

 private:
  int depth() const { return static_cast<int>(levels_.size()) - 1; }

  /// Rebuilds the block in the innermost level, and closes that.
  void rebuild(Block& block) {
    levels_.back().statements.reserve(block.size());
    for (Statement& statement : block) {
      rewrite_statement(statement);
      levels_.back().statements.push_back(std::move(statement));
    }
    block = std::move(levels_.back().statements);
    levels_.pop_back();
  }

  void rewrite_statement(Statement& statement) {
    learn(levels_.back().facts, statement);
    std::vector<sym::Facts> inner_facts;
    for_each<Role::block>(statement, [&](const Block& block) {
      inner_facts.push_back(block.empty() && as<Loop>(statement) == nullptr
                                ? sym::Facts()
                                : facts_inside(levels_.back().facts, statement, block));
    });

    if (LetQuotient* let = as<LetQuotient>(statement); let != nullptr && on_host(let->multiplier)) {
      let->dividend = rewrite(let->dividend).expr;
      let->multiplier = argument(let->multiplier, i64);
    } else if (const Allocate* allocate = as<Allocate>(statement)) {
      Expr& extent = kernel_.buffers[allocate->buffer].extent;
      extent = rewrite(extent).expr;
    } else if (Access* access = access_of(statement); access != nullptr && is_swizzled(*access)) {
      const auto parts =
          swizzle_parts(kernel_.buffers[access->buffer], std::exchange(access->index, 0));
      for_each<Role::index>(statement, [&](Expr& index) { index = rewrite(index).expr; });
      for (const Expr& part : parts) {
        access->index = access->index + rewrite(part).expr;
      }
    } else {
      for_each<Role::index>(statement, [&](Expr& index) { index = rewrite(index).expr; });
    }

    const auto redeclare_symbols = [&] {
      for_each<Role::symbol>(statement, [&](Expr& symbol) { redeclare(symbol); });
    };
    if (inner_facts.empty()) {
      redeclare_symbols();
    }
    auto facts = inner_facts.begin();
    for_each<Role::block>(statement, [&](Block& block) {
      levels_.push_back({std::move(*facts++)});
      redeclare_symbols();
      rebuild(block);
    });
  }

  bool is_swizzled(const Access& access) const {
    const std::optional<TileLayout>& tile = kernel_.buffers[access.buffer].tile;
    return tile && tile->swizzle != 0;
  }

  Expr fresh_symbol(sym::Interval range, std::int64_t divisor) {
    return declare(format("$i{}", symbol_count_++), range, divisor);
  }

  void redeclare(Expr& symbol) {
    Level& level = levels_.back();
    Expr renamed = fresh_symbol(level.facts.bounds(symbol), level.facts.divisor(symbol));
    level.names[symbol] = {renamed, depth()};
    symbol = std::move(renamed);
  }

  bool on_host(const Expr& expr) {
    if (expr.constant()) {
      return true;
    }
    if (const auto found = on_host_.find(expr); found != on_host_.end()) {
      return found->second;
    }
    const bool known = expr.kind() != Kind::symbol &&
                       std::ranges::all_of(expr.operands(), [&](auto& e) { return on_host(e); });
    on_host_[expr] = known;
    return known;
  }

  Expr argument(const Expr& value, DType type) {
    for (const SizeArgument& size : arguments_) {
      if (size.value == value && size.type == type) {
        return size.symbol;
      }
    }
    const sym::Facts& facts = levels_[0].facts;
    Expr symbol =
        declare(format("p{}", arguments_.size()), facts.bounds(value), facts.divisor(value));
    arguments_.push_back({symbol, value, type});
    return symbol;
  }

  /// The multiples of a size, and the size plus any constant, share one argument.
  Expr from_host(const Expr& value) {
    if (value.constant()) {
      return value;
    }
    if (value.kind() != Kind::sum) {
      return argument(value, kernel_.index_type);
    }

    const auto coefficients = value.coefficients();
    std::int64_t factor = 0;
    for (const std::int64_t coefficient : coefficients) {
      factor = std::gcd(factor, coefficient);
    }
    if (std::ranges::max(coefficients) < 0) {
      factor = -factor;
    }

    Expr reduced = 0;
    for (std::size_t i = 0; i < coefficients.size(); ++i) {
      reduced = reduced + coefficients[i] / factor * value.operands()[i];
    }
    return factor * argument(reduced, kernel_.index_type) + value.value();
  }

  Placed rewrite(const Expr& index) {
    if (index.constant()) {
      return {index};
    }
    if (index.kind() == Kind::sum && index.value() != 0) {
      const Placed rest = rewrite(index - index.value());
      return {rest.expr + index.value(), rest.depth};
    }
    for (const Level& level : levels_) {
      if (const auto found = level.names.find(index); found != level.names.end()) {
        return found->second;
      }
    }
    return name(index, expand(index));
  }

  /// Defines `original` as `value`, as far out as that can stand.
  Placed name(const Expr& original, Placed value) {
    Level& level = levels_[value.depth];
    if (!value.expr.constant() && value.expr.kind() != Kind::symbol) {
      // Emitters care for little but the sign, and asking the facts is slow.
      sym::Interval range = value.expr.bounds();
      if (range.lower < 0) {
        range = intersection(range, level.facts.bounds(original));
      }
      const Expr symbol = fresh_symbol(range, value.expr.divisor());
      level.statements.push_back({LetIndex{symbol, value.expr}});
      value.expr = symbol;
    }
    level.names[original] = value;
    return value;
  }

  /// The index's last operation, over named operands.
  Placed expand(const Expr& index) {
    if (on_host(index)) {
      return {from_host(index)};
    }
    if (index.kind() == Kind::sum || index.kind() == Kind::product) {
      return expand_polynomial(index);
    }
    if (const std::optional<Expr> digit = as_difference(index)) {
      return rewrite(*digit);
    }
    if (index.kind() == Kind::floor_div || index.kind() == Kind::mod) {
      if (const std::optional<Placed> result = divide_by_multiplying(index)) {
        return *result;
      }
    }

    std::vector<Expr> operands;
    int deepest = 0;
    for (const Expr& operand : index.operands()) {
      const Placed placed = rewrite(operand);
      operands.push_back(placed.expr);
      deepest = std::max(deepest, placed.depth);
    }
    return {with_operands(index, operands), deepest};
  }

  /// x % (h * w) / w as x / w - h * (x / (h * w)): the indices on either side need both quotients.
  std::optional<Expr> as_difference(const Expr& index) {
    if (index.kind() != Kind::floor_div || index.operands()[0].kind() != Kind::mod) {
      return std::nullopt;
    }
    const Expr& x = index.operands()[0].operands()[0];
    const Expr& whole = index.operands()[0].operands()[1];
    const Expr& part = index.operands()[1];
    const std::span<const Expr> factors = factors_of(whole);
    if (factors.size() != 2 || !on_host(whole) || std::ranges::count(factors, part) == 0) {
      return std::nullopt;
    }
    return x / part - factors[factors[0] == part ? 1 : 0] * (x / whole);
  }

  /// The terms in an order that does not depend on the names of the sizes that scale them, and what
  /// is left for the host.
  std::pair<std::vector<Term>, Expr> terms_of(const Expr& polynomial) {
    const std::span<const Expr> monomials = monomials_of(polynomial);
    sym::Substitution scales;
    for (std::size_t i = 0; i < monomials.size(); ++i) {
      Term term{1, coefficient_of(polynomial, i)};
      for (const Expr& factor : factors_of(monomials[i])) {
        Expr& part = on_host(factor) ? term.scale : term.unknown;
        part = part * factor;
      }
      scales[term.unknown] = scales[term.unknown] + term.scale;
    }

    const Expr rest = scales[1];
    scales.erase(1);
    std::vector<Term> terms;
    for (const auto& [unknown, scale] : scales) {
      terms.push_back({unknown, scale});
    }
    std::ranges::sort(terms, {}, [](const Term& term) { return term.unknown.hash(); });
    return {std::move(terms), rest};
  }

  Placed expand_product(const Expr& monomial) {
    Placed product{1};
    for (const Expr& factor : factors_of(monomial)) {
      const Placed placed = rewrite(factor);
      product = {product.expr * placed.expr, std::max(product.depth, placed.depth)};
    }
    return product;
  }

  /// The terms that must stay deepest are added last, to the sum of all the others.
  Placed expand_polynomial(const Expr& polynomial) {
    auto [terms, outer] = terms_of(polynomial);
    std::vector<Placed> products;
    int deepest = 0;
    for (const Term& term : terms) {
      products.push_back(expand_product(term.unknown));
      deepest = std::max(deepest, products.back().depth);
    }

    for (std::size_t i = 0; i < terms.size(); ++i) {
      if (products[i].depth < deepest) {
        outer = outer + terms[i].unknown * terms[i].scale;
      }
    }
    if (outer != 0) {
      const Placed first = rewrite(outer);
      const Placed second = rewrite(polynomial - outer);
      return {first.expr + second.expr, std::max({first.depth, second.depth, deepest})};
    }

    Expr sum = 0;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      sum = sum + products[i].expr * from_host(terms[i].scale);
    }
    return {sum, deepest};
  }

  Expr define(Level& level, const Expr& value, sym::Interval range) {
    Expr symbol = fresh_symbol(range, 1);
    level.statements.push_back({LetIndex{symbol, value}});
    return symbol;
  }

  /// Neither operand is negative. A divisor of 0 gives a multiplier of 1 and so a quotient of 0,
  /// just as x / 0 is defined.
  Expr quotient_of(Level& level, const Expr& top, const Expr& divisor) {
    const bool is_wide = kernel_.index_type != i32;
    const sym::Interval range = {0, top.bounds().upper};
    const Expr multiplier = argument((std::int64_t{1} << 62) / divisor + (is_wide ? 0 : 1), i64);
    Expr estimate = fresh_symbol(range, 1);
    level.statements.push_back({LetQuotient{estimate, top, multiplier}});
    if (!is_wide) {
      return estimate;
    }
    const Expr limit = argument(select(equal(divisor, 0), std::int64_t{1} << 62, divisor), i64);
    return define(level, estimate + less_equal(limit, top - estimate * limit), range);
  }

  /// For x < 0, x / d is -1 - (-1 - x) / d.
  Expr signed_quotient_of(Level& level, const Expr& top, const Expr& divisor) {
    const Expr mirrored = define(level, max(top, -1 - top), sym::non_negative);
    const Expr quotient = quotient_of(level, mirrored, divisor);
    const Expr is_below = both(less(top, 0), less(0, from_host(divisor)));
    return define(level, select(is_below, -1 - quotient, quotient), {});
  }

  /// A quotient or remainder by LetQuotient, at the outermost level that proves its operands'
  /// signs, or failing that the divisor's.
  std::optional<Placed> divide_by_multiplying(const Expr& index) {
    const Expr& dividend = index.operands()[0];
    const Expr& divisor = index.operands()[1];
    // A CPU has an instruction for division.
    const bool is_wide = kernel_.index_type != i32;
    if ((is_wide && kernel_.threads == 1) || divisor.constant() || !on_host(divisor)) {
      return std::nullopt;
    }

    const Placed top = rewrite(dividend);
    const auto proves_divisor = [&](const Level& level) {
      return level.facts.bounds(divisor).lower >= 0;
    };
    const auto proves_both = [&](const Level& level) {
      return (top.expr.bounds().lower >= 0 || level.facts.bounds(dividend).lower >= 0) &&
             proves_divisor(level);
    };
    auto level = std::find_if(levels_.begin() + top.depth, levels_.end(), proves_both);
    const bool is_signed = level == levels_.end();
    if (is_signed) {
      level = std::find_if(levels_.begin() + top.depth, levels_.end(), proves_divisor);
    }
    if (level == levels_.end()) {
      return std::nullopt;
    }

    const auto [quotient, is_new] = level->names.try_emplace(dividend / divisor);
    if (is_new) {
      quotient->second = {is_signed ? signed_quotient_of(*level, top.expr, divisor)
                                    : quotient_of(*level, top.expr, divisor),
                          static_cast<int>(level - levels_.begin())};
    }

    Placed result = quotient->second;
    if (index.kind() == Kind::mod) {
      result.expr = top.expr - result.expr * from_host(divisor);
      result.depth = std::max(result.depth, top.depth);
    }
    return result;
  }

  Kernel& kernel_;
  std::vector<Level> levels_;
  std::vector<SizeArgument> arguments_;
  std::unordered_map<Expr, bool> on_host_;
  int symbol_count_ = 0;
};

}  // namespace

Kernel hoist_indices(Kernel kernel) {
  kernel = with_host_sizes(std::move(kernel));
  Hoister(kernel).run();
  return kernel;
}

}  // namespace braze::loops
