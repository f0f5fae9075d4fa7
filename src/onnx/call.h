// One node as its operator sees it. Every access is checked, since the file may say anything.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "onnx/proto.h"

namespace braze::onnx {

class Importer;
class KnownValues;

using graph::Shape;
using graph::Value;
using Values = std::vector<Value>;
using Integers = std::vector<std::int64_t>;

class Call {
 public:
  Call(Importer& importer, const NodeProto& node) : importer_(importer), node_(node) {}

  std::int64_t version() const { return node_.version; }
  graph::Builder& builder() const;
  KnownValues& known() const;
  Importer& importer() const { return importer_; }

  // Inputs and outputs, by position.
  bool has_input(std::size_t index) const;
  Value operator[](std::size_t index) const;
  /// The input, which must have this rank.
  Value input(std::size_t index, int rank) const;
  Values inputs(std::size_t first = 0) const;
  std::size_t input_count() const { return given_ ? given_->size() : node_.inputs.size(); }
  std::size_t output_count() const { return node_.outputs.size(); }
  bool wants_output(std::size_t index) const;
  /// Its TensorProto.DataType, which tells a narrow type from the one that holds it.
  std::int64_t input_type(std::size_t index) const;
  /// Null unless the input is an initializer.
  const TensorProto* initializer(std::size_t index) const;

  /// The results of another operator that has no size_inputs, given these inputs and this node's
  /// attributes.
  Values as_operator(std::string_view op, std::vector<std::optional<Value>> inputs) const;

  // The values of inputs that the operator lists as its size_inputs. Numbers cost a guard each,
  // unless they are constants; sizes stay symbolic. Either is read from the device if it is data.
  Shape input_sizes(std::size_t index) const;
  sym::Expr input_size(std::size_t index) const;
  Integers input_integers(std::size_t index) const;
  std::vector<double> input_reals(std::size_t index) const;
  double input_real(std::size_t index) const;
  /// As the reals of symbolic/real.h, which stay symbolic as sizes do.
  std::vector<sym::Expr> symbolic_reals(std::size_t index) const;
  sym::Expr symbolic_real(std::size_t index) const;
  /// A new symbol, for the only element of an integer that the operator has computed. `least` is a
  /// promise. The operator must decide nothing about it.
  sym::Expr read_size(Value x, std::int64_t least = 0) const;
  /// The input's only element, if it has one and is a constant.
  std::optional<double> constant_input(std::size_t index) const;

  // Attributes, by name. Without a default, one must be present.
  bool has(std::string_view name) const { return node_.attributes.contains(name); }
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  /// An integer that must be above 0.
  std::int64_t count(std::string_view name, std::optional<std::int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  std::string text(std::string_view name) const;
  /// One of `choices`; by default the first.
  std::string_view choice(std::string_view name,
                          std::initializer_list<std::string_view> choices) const;
  /// An axis of this rank, in [0, rank).
  int axis(std::int64_t otherwise, int rank, std::string_view name = "axis") const;
  /// Lists are empty by default.
  const Integers& integers(std::string_view name) const { return list(name).integers; }
  const std::vector<double>& reals(std::string_view name) const { return list(name).reals; }
  const std::vector<std::string>& texts(std::string_view name) const { return list(name).texts; }
  /// A list that has this length, or by default, is all `otherwise`.
  Integers integers(std::string_view name, std::size_t length, std::int64_t otherwise) const;
  Value tensor(std::string_view name) const;
  const GraphProto& body(std::string_view name) const;
  Values run_graph(std::string_view name, const Values& arguments) const;

  /// A list that older versions have as an attribute, and newer ones as an input.
  std::optional<Shape> sizes_from(std::string_view name, std::size_t index) const;
  /// Likewise, for different axes of this rank. They keep their order.
  std::optional<std::vector<int>> axes_from(std::string_view name, std::size_t index,
                                            int rank) const;

  /// Whether a condition on sizes holds, under a guard if it is not proved.
  bool decide(const sym::Expr& likely) const;
  /// A size as a number, under a guard if it is not a constant.
  std::int64_t pin(const sym::Expr& size) const;
  /// Likewise, for how many times to repeat something.
  std::int64_t unrolled(const sym::Expr& count) const;
  /// Each "{}" in the message stands for the next shape.
  void require(const sym::Expr& condition, std::string message,
               std::vector<Shape> shapes = {}) const;

 private:
  Value size_input(std::size_t index) const;
  const Attribute& list(std::string_view name) const;

  Importer& importer_;
  const NodeProto& node_;
  /// In place of the node's inputs.
  std::optional<std::vector<std::optional<Value>>> given_;
};

/// The most steps of an operator that is unrolled.
inline constexpr std::int64_t max_unrolled_steps = 4096;

}  // namespace braze::onnx
