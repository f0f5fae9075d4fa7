#include "onnx/signature.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "graph/builder.h"
#include "graph/shape.h"
#include "onnx/context.h"
#include "onnx/known_values.h"
#include "onnx/operators.h"

namespace braze::onnx {
namespace {

using NameSet = std::unordered_set<std::string>;

/// Adds the tensors whose values may reach a size or a condition.
void trace_sizes(const GraphProto& graph, NameSet& traced) {
  const auto is_traced = [&](const std::string& name) { return traced.contains(name); };
  for (const NodeProto& node : std::views::reverse(graph.nodes)) {
    for (const auto& [name, attribute] : node.attributes) {
      if (const GraphProto* body = attribute.graph.get()) {
        for (std::size_t i = 0; i < std::min(body->outputs.size(), node.outputs.size()); ++i) {
          if (is_traced(node.outputs[i])) {
            traced.insert(body->outputs[i].name);
          }
        }
        trace_sizes(*body, traced);
      }
    }

    const bool gives_sizes = std::ranges::any_of(node.outputs, is_traced);
    const Operator* op = find_operator(node.op);
    for (std::size_t i = 0; op != nullptr && i < node.inputs.size(); ++i) {
      const bool is_size = std::ranges::count(op->size_inputs, i) != 0;
      if (!node.inputs[i].empty() && (is_size || (gives_sizes && passes_values(node.op, i)))) {
        traced.insert(node.inputs[i]);
      }
    }
  }
}

class Ports {
 public:
  Ports(const GraphProto& graph, const std::map<std::string, sym::Expr>& ranges) : ranges_(ranges) {
    trace_sizes(graph, sizes_);
  }

  void add(const ValueInfo& input) {
    if (input.kind != "tensor") {
      fail(ErrorKind::unsupported, "only tensors are supported, and it is {}",
           input.kind.empty() ? "of no type" : "of the kind " + input.kind);
    }
    const DType type = element_type(input.type);
    if (!input.shape) {
      fail(ErrorKind::unsupported, "the model must declare its rank");
    }

    graph::Shape shape;
    for (const Dimension& dimension : *input.shape) {
      shape.push_back(size(dimension, format("{}_{}", input.name, shape.size())));
    }

    std::vector<sym::Expr> values;
    const std::int64_t count = graph::constant_count(shape).value_or(0);
    if (sizes_.contains(input.name) && count <= max_known_elements) {
      for (std::int64_t i = 0; i < count; ++i) {
        const sym::Interval range = {type == boolean ? 0 : INT64_MIN,
                                     type == boolean ? 1 : INT64_MAX};
        values.push_back(new_symbol(format("{}_value_{}", input.name, i), range));
      }
    }
    builder_.input(input.name, type, shape, values);
  }

  Signature finish() const { return {builder_.finish(), hints_, named_}; }

 private:
  sym::Expr size(const Dimension& dimension, const std::string& place) {
    if (dimension.size) {
      return *dimension.size;
    }

    sym::Expr symbol =
        new_symbol(dimension.name.empty() ? place : dimension.name, sym::non_negative);
    const std::string name = dimension.name.empty() ? symbol.name() : dimension.name;
    if (const auto range = ranges_.find(name); range != ranges_.end()) {
      symbol = sym::symbol(symbol.name(), range->second.bounds(), range->second.divisor());
    }
    named_.emplace_back(name, symbol);
    if (symbol.bounds().lower == symbol.bounds().upper) {
      return symbol.bounds().lower;
    }

    if (!dimension.name.empty()) {
      const auto [first, is_new] = by_name_.emplace(dimension.name, symbol);
      if (!is_new) {
        hints_.push_back(sym::equal(first->second, symbol));
      }
    }
    return symbol;
  }

  /// Its name is a short identifier, whatever the file wrote.
  sym::Expr new_symbol(std::string stem, sym::Interval range) {
    constexpr std::size_t longest = 48;
    stem.resize(std::min(stem.size(), longest));
    const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
    std::ranges::replace_if(
        stem, [&](char c) { return !is_digit(c) && ((c | ' ') < 'a' || (c | ' ') > 'z'); }, '_');
    if (is_digit(stem.front())) {
      stem.insert(stem.begin(), '_');
    }

    std::string name = stem;
    while (!symbols_.insert(name).second) {
      name = format("{}_{}", stem, ++repeats_[stem] + 1);
    }
    return sym::symbol(name, range);
  }

  const std::map<std::string, sym::Expr>& ranges_;
  std::vector<std::pair<std::string, sym::Expr>> named_;
  NameSet sizes_;
  graph::Builder builder_;
  NameSet symbols_;
  std::unordered_map<std::string, int> repeats_;
  std::unordered_map<std::string, sym::Expr> by_name_;
  std::vector<sym::Expr> hints_;
};

}  // namespace

Signature signature_of(const GraphProto& graph, const std::map<std::string, sym::Expr>& ranges) {
  // Old exporters list the weights among the inputs.
  NameSet weights;
  for (const TensorProto& tensor : graph.initializers) {
    weights.insert(tensor.name);
  }

  Ports ports(graph, ranges);
  for (const ValueInfo& input : graph.inputs) {
    if (!weights.contains(input.name)) {
      with_context(format("input '{}': ", input.name), [&] { ports.add(input); });
    }
  }
  return ports.finish();
}

}  // namespace braze::onnx
