// A fused group as arithmetic on single elements: what every schedule starts from.
//
// A formula ranges over a domain of axes, some of them reduced. Its views are gone: each read and
// write has an offset that is an expression in the axes' indices. It says nothing of threads, loops
// or vectors, and nothing of the graph that it came from, so equal groups have equal formulas.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/scalar_op.h"
#include "symbolic/expr.h"

namespace braze::schedule {

using sym::Expr;

/// A position in Formula::terms.
using TermId = int;

struct Literal {
  Scalar value;
};

/// An index as a number, or a condition as a bool.
struct Index {
  Expr value;
};

/// Zero where the condition does not hold.
struct Read {
  int buffer;
  Expr offset;
  Expr condition;
};

struct Apply {
  ScalarOp op;
  /// As in loops::Apply.
  bool is_approximate = false;
};

/// Gives `symbol` the value of the first operand, for terms that list this one among their
/// operands. Outside [0, limit) the symbol is -1, and where the condition holds the run fails.
struct Check {
  Expr symbol;
  Expr limit;
  Expr condition;
};

/// How a reduction combines its elements. Its partial result is one number, or a few.
enum class Reducer : std::uint8_t {
  sum,
  product,
  max,
  min,
  log_sum,       ///< the logarithm of the sum of exp(x)
  exponentials,  ///< the maximum m, and the sum of exp(x - m)
  approximate_exponentials,
  moments,    ///< the count, the mean, and the sum of squared distances from the mean
  first_max,  ///< the maximum, and the first column that has it or a NaN
  first_min,
};

/// The operation of a sum, a product, a maximum or a minimum.
ScalarOp operation_of(Reducer reducer);

/// One part of the result of reducing the operand along the reduced axes.
struct Reduce {
  Reducer reducer;
  int part = 0;
};

/// An inclusive scan of the operand along the reduced axis.
struct Scan {
  Reducer reducer;
};

struct Term {
  std::variant<Literal, Index, Read, Apply, Check, Reduce, Scan> operation;
  std::vector<TermId> operands;
  DType type;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&operation);
  }
};

struct Write {
  int buffer;
  Expr offset;
  TermId value;
  /// Whether an element is written for each point of the domain, rather than of the axes that are
  /// kept.
  bool per_element;
};

struct Axis {
  Expr index;
  Expr extent;
  bool reduced = false;
};

/// Marks a formula whose one write goes to an index from a Check. The reduced axis is the one along
/// which two writes can collide.
struct Scatter {
  TermId check;
  /// How an update combines with the element that is there. With none, it replaces it.
  std::optional<ScalarOp> op;
};

/// Marks a formula whose one write has what is sorted along the reduced axis as its value. At each
/// of the first `count` places, it stores the position of the element that belongs there.
struct Sort {
  bool descending;
  Expr count;
};

/// Marks a formula for graph::Suppress. Its rows are the candidates of so many sets, and the value
/// of its one write says whether a row conflicts with a column. That write stores a mark for each
/// row.
struct Suppress {
  Expr sets;
  Expr limit;
};

/// A size of every formula with a Check, by which a failure says in which step it was.
inline Expr check_tag() {
  return sym::symbol("check_tag", {1, INT32_MAX - 1});
}

struct Formula {
  std::vector<Axis> axes;
  /// In topological order.
  std::vector<Term> terms;
  std::vector<Write> writes;
  std::optional<Scatter> scatter;
  std::optional<Sort> sort;
  std::optional<Suppress> suppress;

  std::vector<DType> buffers;
  /// Where a failed Check leaves three i64: the check_tag, the index and the limit.
  std::optional<int> status;

  /// The symbols that the caller gives values to.
  std::vector<Expr> sizes;
  /// No index or part of one is further from 0 than the greatest of these.
  std::vector<Expr> spans;

  const Term& operator[](TermId id) const { return terms[id]; }
  bool reduces() const;
  /// A formula has at most one scan, and then no reduction.
  std::optional<TermId> scan() const;
};

/// Appends terms to a formula, each distinct one once.
class TermTable {
 public:
  explicit TermTable(Formula& formula) : formula_(formula) {}

  TermId add(Term term);
  TermId literal(Scalar value) { return add({Literal{value}, {}, value.type()}); }
  TermId apply(ScalarOp op, std::vector<TermId> operands, bool is_approximate = false);
  TermId cast(TermId value, DType type);

 private:
  Formula& formula_;
  std::unordered_map<std::string, TermId> known_;
};

void map_expressions(Term& term, const std::function<Expr(const Expr&)>& replace);
/// Replaces each expression in the formula's terms, writes, extents and spans.
void map_expressions(Formula& formula, const std::function<Expr(const Expr&)>& replace);

/// For a profiler's list of kernels: the family, and then the first few reducers and costly
/// operations, as in "rows_sum_rsqrt".
std::string kernel_name(std::string family, const Formula& formula);

/// The expressions in one term.
std::vector<Expr> expressions_of(const Term& term);
/// Those in all terms, and the offsets of the writes.
std::vector<Expr> all_expressions(const Formula& formula);

/// Rebuilds the terms from the writes down, which drops the unused ones. `replace` may substitute
/// another term; it is handed the new table, and a function that rebuilds any old term there.
using Remake = std::function<TermId(TermId)>;
using Replace = std::function<std::optional<TermId>(TermId, TermTable&, const Remake&)>;
Formula rewrite_terms(const Formula& formula, const Replace& replace);

/// Two formulas are equal exactly if their texts are.
std::string to_string(const Formula& formula);

}  // namespace braze::schedule
