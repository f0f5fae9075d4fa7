#include "onnx/operators/ragged.h"

#include <algorithm>

#include "onnx/importer.h"

namespace braze::onnx {
namespace {

/// Looks back from the names in a Loop's body to the nodes that give them.
class Body {
 public:
  explicit Body(const Call& call)
      : call_(call), graph_(call.body("body")), uses_(call.importer().contents().uses_of(graph_)) {}

  /// Null unless the name comes from such a node of the body, with at least so many inputs.
  const NodeProto* node(const std::string& name, std::string_view op, std::size_t inputs) const {
    const auto found = uses_.last_definition.find(name);
    const NodeProto* node =
        found != uses_.last_definition.end() ? &graph_.nodes[found->second] : nullptr;
    return node != nullptr && node->op == op && node->inputs.size() >= inputs ? node : nullptr;
  }

  /// Nothing unless the name comes from around the loop.
  std::optional<Value> outer(const std::string& name) const {
    return std::ranges::binary_search(uses_.free, name)
               ? std::optional(call_.importer().lookup(name))
               : std::nullopt;
  }

  /// Whether that input, or else the attribute `axes`, is just this axis.
  bool has_axis(const NodeProto& node, std::size_t input, std::int64_t axis) const {
    if (input >= node.inputs.size()) {
      return integers(node, "axes", {}) == Integers{axis};
    }
    std::optional<Value> axes = outer(node.inputs[input]);
    if (const NodeProto* constant = this->node(node.inputs[input], "Constant", 0)) {
      const auto value = constant->attributes.find("value");
      if (value != constant->attributes.end() && value->second.tensor) {
        axes = call_.importer().constant(*value->second.tensor);
      }
    }
    return axes && call_.known().expressions(*axes) == Shape{axis};
  }

  static Integers integers(const NodeProto& node, std::string_view name,
                           const Integers& otherwise) {
    const auto found = node.attributes.find(name);
    return found != node.attributes.end() ? found->second.integers : otherwise;
  }

  /// Null unless it gathers along the first axis.
  const NodeProto* lookup(const std::string& name) const {
    const NodeProto* gather = node(name, "Gather", 2);
    return gather != nullptr && integers(*gather, "axis", {0}) == Integers{0} ? gather : nullptr;
  }

  /// The outer vector of which the name is the step's element, as a vector of one.
  std::optional<Value> scanned(const std::string& name) const {
    const NodeProto* expand = node(name, "Unsqueeze", 1);
    const NodeProto* gather =
        expand != nullptr && has_axis(*expand, 1, 0) ? lookup(expand->inputs[0]) : nullptr;
    const std::optional<Value> all = gather != nullptr && gather->inputs[1] == graph_.inputs[0].name
                                         ? outer(gather->inputs[0])
                                         : std::nullopt;
    return all && all->rank() == 1 && is_integer(all->type()) ? all : std::nullopt;
  }

  /// Null unless it slices an outer vector, with no step.
  const NodeProto* slice(const std::string& name) const {
    const NodeProto* slice = node(name, "Slice", 4);
    if (slice == nullptr || slice->inputs.size() > 4 || !has_axis(*slice, 3, 0)) {
      return nullptr;
    }
    const std::optional<Value> whole = outer(slice->inputs[0]);
    return whole && whole->rank() == 1 ? slice : nullptr;
  }

 private:
  const Call& call_;
  const GraphProto& graph_;
  const Uses& uses_;
};

struct Bags {
  std::string_view reduction;
  Value table;
  Value indices;
  Value starts;
  Value ends;
  /// For each index.
  std::optional<Value> weights;
};

std::optional<Bags> find_bags(const Body& body, const std::string& result) {
  const NodeProto* reduce = nullptr;
  for (const char* op : {"ReduceSum", "ReduceMean", "ReduceMax"}) {
    reduce = reduce != nullptr ? reduce : body.node(result, op, 1);
  }
  if (reduce == nullptr || !body.has_axis(*reduce, 1, 0) ||
      Body::integers(*reduce, "keepdims", {1}) != Integers{0}) {
    return std::nullopt;
  }

  const NodeProto* scaling = body.node(reduce->inputs[0], "Mul", 2);
  const NodeProto* rows = body.lookup((scaling != nullptr ? scaling : reduce)->inputs[0]);
  const NodeProto* bag = rows != nullptr ? body.slice(rows->inputs[1]) : nullptr;
  if (bag == nullptr) {
    return std::nullopt;
  }
  const std::optional<Value> table = body.outer(rows->inputs[0]);
  const std::optional<Value> starts = body.scanned(bag->inputs[1]);
  const std::optional<Value> ends = body.scanned(bag->inputs[2]);
  if (!table || table->rank() != 2 || !is_float(table->type()) || !starts || !ends) {
    return std::nullopt;
  }

  Bags bags{reduce->op, *table, *body.outer(bag->inputs[0]), *starts, *ends};
  if (scaling != nullptr) {
    const NodeProto* column = body.node(scaling->inputs[1], "Unsqueeze", 1);
    const NodeProto* weights =
        column != nullptr && body.has_axis(*column, 1, 1) ? body.slice(column->inputs[0]) : nullptr;
    if (weights == nullptr || weights->inputs[1] != bag->inputs[1] ||
        weights->inputs[2] != bag->inputs[2]) {
      return std::nullopt;
    }
    bags.weights = body.outer(weights->inputs[0]);
  }
  return bags;
}

}  // namespace

RaggedElements elements_of_rows(const Call& call, Value lengths) {
  graph::Builder& builder = call.builder();
  const Expr total = call.read_size(sum(lengths, {0}, false));
  const Value ends = builder.scan(ScalarOp::add, lengths, 0);

  // An element's row is the number of rows that have ended by then.
  const Value endings = builder.scatter(ScalarOp::add, filled(builder, 0, i64, {total + 1}), ends,
                                        filled(builder, 1, i64), 0);
  const Value row = builder.scan(ScalarOp::add, narrow(endings, 0, 0, total), 0);
  return {row, positions(builder, total) - builder.gather(ends - lengths, row, 0)};
}

std::optional<Value> reduced_bags(const Call& call, const Expr& steps) {
  const std::optional<Bags> bags = find_bags(Body(call), call.body("body").outputs.at(1).name);
  if (!bags) {
    return std::nullopt;
  }

  graph::Builder& builder = call.builder();
  const Expr size = bags->indices.size(0);
  const auto bound = [&](Value given) {
    const Value own = convert(narrow(given, 0, 0, steps), i64);
    return clip(where(is_less(own, 0), own + size, own), 0, size);
  };
  const Value starts = bound(bags->starts);
  const Value lengths = maximum(bound(bags->ends) - starts, 0);
  const auto [bag, position] = elements_of_rows(call, lengths);
  const Value places = builder.gather(starts, bag, 0) + position;

  const Value indices =
      wrapped(call, builder.gather(bags->indices, places, 0), bags->table.size(0));
  Value rows = widen(builder.gather(bags->table, indices, 0));
  if (bags->weights) {
    rows = rows * with_trailing(widen(builder.gather(*bags->weights, places, 0)), 1);
  }

  const ScalarOp op = bags->reduction == "ReduceMax" ? ScalarOp::max : ScalarOp::add;
  const Value nothing = builder.fill(identity_of(op, rows.type()), {steps, rows.size(1)});
  Value result = builder.scatter(op, nothing, with_trailing(bag, 1), rows, 0);
  if (bags->reduction == "ReduceMean") {
    result = result / with_trailing(convert(maximum(lengths, 1), rows.type()), 1);
  }
  return convert(result, bags->table.type());
}

}  // namespace braze::onnx
