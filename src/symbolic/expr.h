// Integer expressions over named symbols: tensor sizes, kernel indices and conditions on them.
//
// An Expr is an immutable shared node in canonical form: a polynomial whose atoms are symbols,
// divisions, remainders, minima, maxima, selections and conditions. So `==` compares structure, in
// constant time, and n*(m + 1) == m*n + n. A condition is an Expr that is 0 or 1.
//
// Division rounds down, a remainder has the divisor's sign, and x / 0 is 0 with x % 0 being x, so
// that x / d * d + x % d is always x. A constant that overflows is an error.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "symbolic/interval.h"

namespace braze::sym {

enum class Kind : std::uint8_t {
  constant,
  symbol,
  sum,        ///< value() + the sum of coefficients()[i] * operands()[i]
  product,    ///< of two or more operands, none of them a constant, sum or product
  floor_div,  ///< operands()[0] / operands()[1]
  mod,
  min,
  max,
  select,  ///< operands()[0] ? operands()[1] : operands()[2]
  equal,   ///< operands()[0] == operands()[1]
  not_equal,
  less_equal,
  all,       ///< every operand holds
  any,       ///< some operand holds
  function,  ///< one of symbolic/real.h, which value() tells
};

struct Node;

/// A 128-bit hash of an expression's structure. It stands for the expression as an interned pointer
/// would, but with no table for the compiling threads to share.
using Fingerprint = std::array<std::uint64_t, 2>;

class Expr {
 public:
  Expr(std::int64_t value = 0) : word_(value) {}  // NOLINT(google-explicit-constructor)
  explicit Expr(std::shared_ptr<const Node> node);

  Kind kind() const;
  /// A constant's value, or a sum's constant term.
  std::int64_t value() const;
  std::optional<std::int64_t> constant() const {
    return node_ ? std::nullopt : std::optional(word_);
  }
  /// A symbol's name.
  const std::string& name() const;
  std::span<const Expr> operands() const;
  std::span<const std::int64_t> coefficients() const;

  /// What the symbols' declared ranges allow. Facts::bounds can know more.
  Interval bounds() const;
  /// A number that always divides it, by the symbols' declarations; 0 for the constant 0.
  std::int64_t divisor() const;

  Fingerprint fingerprint() const;
  std::size_t hash() const { return static_cast<std::size_t>(word_); }
  friend bool operator==(const Expr& a, const Expr& b) {
    return a.word_ == b.word_ && (a.node_ == b.node_ || a.fingerprint() == b.fingerprint());
  }

 private:
  /// Constants, which most expressions are, have none.
  std::shared_ptr<const Node> node_;
  /// A constant's value, or else the first half of the fingerprint, so that a table can be searched
  /// without a visit to each key's node.
  std::int64_t word_;
};

}  // namespace braze::sym

template <>
struct std::hash<braze::sym::Expr> {
  std::size_t operator()(const braze::sym::Expr& expr) const { return expr.hash(); }
};

namespace braze::sym {

/// A symbol that lies in `range` and is a multiple of `divisor`. It is known by its name alone, so
/// a scope must not declare one name in two ways.
Expr symbol(std::string name, Interval range = non_negative, std::int64_t divisor = 1);

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
/// For a positive divisor.
Expr ceil_div(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);
Expr product(std::span<const Expr> factors);

// Conditions. `==` is taken, so these are all spelled out.
Expr equal(const Expr& a, const Expr& b);
Expr not_equal(const Expr& a, const Expr& b);
Expr less(const Expr& a, const Expr& b);
Expr less_equal(const Expr& a, const Expr& b);
Expr divisible(const Expr& a, const Expr& divisor);
Expr all_of(const std::vector<Expr>& conditions);
Expr any_of(const std::vector<Expr>& conditions);
Expr negation(const Expr& condition);

inline Expr both(const Expr& a, const Expr& b) {
  return all_of({a, b});
}

/// a / b where b divides a term by term, as in (6*m*n + 3*n) / (3*n). b must not be 0 at run time.
std::optional<Expr> exact_quotient(const Expr& a, const Expr& b);

using Substitution = std::unordered_map<Expr, Expr>;

/// Replaces whole subexpressions, usually symbols, all at once.
Expr substitute(const Expr& expr, const Substitution& replacements);

/// The same operation over other operands.
Expr with_operands(const Expr& expr, std::span<const Expr> operands);

/// Its symbols, each once, in the order in which they first appear.
std::vector<Expr> symbols_of(const Expr& expr);
bool mentions(const Expr& expr, const Expr& symbol);

/// As in C, with min(a, b), max(a, b) and select(c, a, b). A name that is not an identifier is
/// quoted. symbolic/parse.h reads it back.
std::string to_string(const Expr& expr);

}  // namespace braze::sym
