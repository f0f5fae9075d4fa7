// A random graph while it is made, and the operands that its steps can ask for.
#pragma once

#include <vector>

#include "graph/builder.h"
#include "support/random.h"
#include "support/random_graph.h"

namespace braze::support {

/// Floats beyond this are scaled down before they are used again.
inline constexpr double largest_tame = 8;
/// The most elements of a tensor when every symbol has its typical size.
inline constexpr std::int64_t typical_elements = 5000;

/// With every symbol at its typical size.
std::int64_t typical(const sym::Expr& size);

struct Item {
  graph::Value value;
  /// For floats, a bound on the magnitude.
  double bound = 2;
  /// Whether every device computes the very same numbers.
  bool exact = true;
};

/// For a value that has only elements of x.
inline Item moved(const Item& x, graph::Value value) {
  return {value, x.bound, x.exact};
}

/// Its users draw their random numbers in separate statements, so that no compiler's order of
/// evaluation changes the program.
class Draft {
 public:
  using Shape = graph::Shape;
  using Value = graph::Value;

  Draft(std::uint64_t seed, const RandomOptions& options);

  DType random_type();
  sym::Expr random_size();
  /// The shape with some sizes 1, or 1 only in some calls, and perhaps without its first axes.
  Shape narrower(Shape shape);

  Item input(DType type, const Shape& shape);
  Item fresh_input();
  /// A constant where the shape allows one.
  Value weights(DType type, const Shape& shape);
  /// A value of this type that broadcasts to the shape.
  Item partner(DType type, const Shape& shape);
  /// In [0, size): as a rule from an input, and otherwise computed from their own places.
  Value indices(const Shape& shape, const sym::Expr& size);
  void output(Value value);

  Random random;
  const RandomOptions& options;
  graph::Builder builder;
  /// The results of the steps so far.
  std::vector<Item> pool;

 private:
  Item constant(DType type, const Shape& shape);
  /// One of those for which a simplifier has rules, or should have none.
  Item number(DType type);

  Shape symbols_;
  int inputs_ = 0;
  int outputs_ = 0;
};

}  // namespace braze::support
