// What is known of tensors' values while their graph is being built.
//
// ONNX computes shapes with ordinary tensor operators. Following their primitives here turns that
// arithmetic into symbolic sizes, and no operator needs a second rule for it.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/builder.h"
#include "reference/array.h"

namespace braze::onnx {

/// The most elements that are followed as expressions.
inline constexpr std::int64_t max_known_elements = 64;
/// The most elements that are computed to find one tensor's values.
inline constexpr std::int64_t max_evaluated_elements = 1 << 22;

/// The most operations in a size, written out. Passes recurse over sizes, and messages print them.
inline constexpr int max_size_operations = 1000;

bool is_short(const sym::Expr& size);

[[noreturn]] void fail_too_many_sizes();

/// Thrown when there is no sample and the import cannot go on without one.
struct NeedsSample {};

class KnownValues {
 public:
  using Expressions = std::vector<sym::Expr>;

  explicit KnownValues(graph::Builder& builder) : builder_(builder) {}

  /// Declares the symbols that a tensor's elements bind.
  void bind(graph::Value x, const Expressions& symbols);
  /// Empty unless it was declared so.
  Expressions bound_symbols(graph::Value x) const;

  /// Declares that a symbol is likely to take many values, as those from control flow are, so that
  /// a plan for each would be too many.
  void vary(const sym::Expr& symbol) { varying_.insert(symbol); }
  bool varies(const sym::Expr& size) const;

  /// The elements of a small integer or boolean tensor, if they are known as expressions.
  std::optional<Expressions> expressions(graph::Value x);
  /// The elements of a small tensor, as reals of symbolic/real.h. If they are not known so, they
  /// are evaluated.
  Expressions reals(graph::Value x);
  /// A real, as a cast makes it an integer. If that needs no floats at the usual sizes, it has
  /// none, under a guard.
  sym::Expr to_integer(const sym::Expr& real);
  /// The same tensor, made from its expressions alone if they are known.
  graph::Value fold(graph::Value x);

  /// Whether its values are the same in every call.
  bool is_constant(graph::Value x);
  /// Whether its values are best had from the device: they are not known as expressions, and come
  /// from data or from a size that varies.
  bool must_be_read(graph::Value x);

  /// Its values, under guards that every symbol that they depend on is as in the sample.
  reference::Array evaluate(graph::Value x);
  /// Its value, under a guard that it is as in the sample.
  std::int64_t pin(const sym::Expr& size);

 private:
  /// What values depend on, from least to most.
  enum class Source : std::uint8_t { constants, symbols, varying, data };

  struct Entry {
    Source source;
    /// Those of floats are reals.
    std::optional<Expressions> elements;
  };

  std::optional<Expressions> elements_of(graph::Value x);
  const Entry& entry(graph::NodeId id);
  Entry find_entry(graph::NodeId id);
  Source source_of(graph::NodeId id) const;
  std::optional<Expressions> follow(const graph::Node& node);
  std::optional<Expressions> rearrange(const graph::Node& node) const;
  std::optional<Expressions> reduce(const graph::Node& node);
  std::optional<Expressions> pointwise(const graph::Node& node);
  std::optional<sym::Expr> element(ScalarOp op, DType from, DType to, const Expressions& operands);
  bool fits(const sym::Expr& value, DType type);

  bool can_be_pinned(graph::NodeId id) const;
  std::vector<graph::NodeId> steps_to(graph::NodeId id) const;
  reference::Array pinned(const graph::Node& node, const Expressions& elements);

  graph::Builder& builder_;
  std::vector<Entry> entries_;
  std::unordered_map<graph::NodeId, Expressions> bound_;
  std::unordered_set<sym::Expr> varying_;
};

/// An integer or boolean tensor of a constant shape, with these elements.
graph::Value tensor_of_sizes(graph::Builder& builder, const std::vector<sym::Expr>& elements,
                             DType type, const graph::Shape& shape);

}  // namespace braze::onnx
