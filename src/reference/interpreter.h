// The walk through a graph and its regions, for values with error bounds or without.
#pragma once

#include <algorithm>

#include "base/error.h"
#include "base/error_context.h"
#include "graph/control_flow.h"
#include "reference/reference.h"
#include "symbolic/tape.h"

namespace braze::reference {

/// Gives a symbol that has no value yet this one, which must be in its range. Any other size is
/// left alone.
void bind_symbol(const sym::Expr& size, std::int64_t value, graph::Sample& sample);
/// Likewise, the symbols to the array's elements, or to a float's bits.
void bind_elements(const std::vector<sym::Expr>& symbols, const Array& array,
                   graph::Sample& sample);

/// For each port. One that is missing is an error.
std::vector<const Array*> in_order(const std::vector<graph::InputPort>& ports,
                                   const Arrays& inputs);
graph::Sample bind_in_order(const std::vector<graph::InputPort>& ports,
                            std::span<const Array* const> inputs);

/// `Domain` has a type `Value`, and the functions `array(value)`, `exact(array)` and
/// `compute(node, operands, sizes)`.
template <typename Domain>
class GraphInterpreter {
 public:
  using Value = typename Domain::Value;
  using Values = std::vector<Value>;

  /// The inputs and the outputs are in the order of the ports.
  static Values run(const graph::Graph& graph, Values inputs) {
    std::int64_t next_seed = 0;
    return run(graph, std::move(inputs), next_seed);
  }

 private:
  static Values run(const graph::Graph& graph, Values inputs, std::int64_t& next_seed) {
    GraphInterpreter interpreter(graph, sizes_of(graph, inputs), next_seed);
    return interpreter.walk(std::move(inputs));
  }

  GraphInterpreter(const graph::Graph& graph, graph::Sample sizes, std::int64_t& next_seed)
      : graph_(graph),
        sizes_(std::move(sizes)),
        next_seed_(next_seed),
        values_(graph.nodes.size()) {}

  static graph::Sample sizes_of(const graph::Graph& graph, const Values& inputs) {
    std::vector<const Array*> arrays;
    for (const Value& input : inputs) {
      arrays.push_back(&Domain::array(input));
    }
    return bind_in_order(graph.inputs, arrays);
  }

  Values walk(Values inputs) {
    for (const sym::Expr& guard : graph_.guards) {
      if (sym::evaluate(guard, sizes_) == 0) {
        fail_argument("the graph was specialised for calls in which {}", guard);
      }
    }
    check_requirements(-1);
    for (std::size_t port = 0; port < inputs.size(); ++port) {
      const graph::InputPort& input = graph_.inputs[port];
      if (const DType type = Domain::array(inputs[port]).type; type != graph_[input.node].type) {
        fail_argument("input '{}' is {}, not {}", input.name, type, graph_[input.node].type);
      }
      values_[input.node] = std::move(inputs[port]);
    }

    std::vector<int> uses = count_uses();
    for (graph::NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      visit(id);
      for (const graph::NodeId operand : graph_[id].operands) {
        if (--uses[operand] == 0) {
          values_[operand] = {};
        }
      }
    }

    Values outputs;
    for (const graph::OutputPort& port : graph_.outputs) {
      outputs.push_back(values_[port.node]);
    }
    return outputs;
  }

  /// How many nodes and outputs read each node.
  std::vector<int> count_uses() const {
    std::vector<int> uses(graph_.nodes.size());
    for (const graph::Node& node : graph_.nodes) {
      std::ranges::for_each(node.operands, [&](graph::NodeId operand) { ++uses[operand]; });
    }
    for (const graph::OutputPort& port : graph_.outputs) {
      ++uses[port.node];
    }
    return uses;
  }

  void check_requirements(graph::NodeId after) {
    for (const sym::Requirement& requirement : requirements_[after]) {
      if (sym::evaluate(requirement.condition, sizes_) == 0) {
        fail_argument("{}", explain(requirement, sizes_));
      }
    }
  }

  void visit(graph::NodeId id) {
    const graph::Node& node = graph_[id];
    if (node.control_flow() != nullptr) {
      results_[id] = with_context(node.control_flow()->context, [&] { return follow(node); });
      check_requirements(id);
    } else if (node.as<graph::Result>() != nullptr && results_.contains(node.operands[0])) {
      values_[id] = results_.at(node.operands[0]).at(node.as<graph::Result>()->index);
    } else if (node.as<graph::Input>() == nullptr) {
      std::vector<const Value*> operands;
      for (const graph::NodeId operand : node.operands) {
        operands.push_back(&values_[operand]);
      }
      values_[id] = Domain::compute(node, operands, sizes_);
    }
  }

  Values follow(const graph::Node& node) {
    const graph::ControlFlow& flow = *node.control_flow();
    Values values;
    for (const graph::NodeId operand : node.operands) {
      values.push_back(values_[operand]);
    }

    if (node.as<graph::ReadSizes>() != nullptr) {
      bind_elements(flow.defines, Domain::array(values[0]), sizes_);
      return {};
    }
    if (node.as<graph::NewSeed>() != nullptr) {
      return {Domain::exact({u64, {}, {Element::from_integer(next_seed_++)}})};
    }
    if (const auto* loop = node.as<graph::Loop>()) {
      values = repeat(*loop, values);
    } else {
      const auto* branch = node.as<graph::If>();
      const bool takes_first = branch == nullptr || sym::evaluate(branch->condition, sizes_) != 0;
      values = call(flow.regions[takes_first ? 0 : 1], std::move(values));
    }
    if (!is_open(node)) {
      bind_results(node, values);
    }
    return values;
  }

  void bind_results(const graph::Node& node, const Values& results) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Sizes& actual = Domain::array(results[i]).shape;
      for (std::size_t axis = 0; axis < actual.size(); ++axis) {
        bind_symbol(node.results[i].shape[axis], actual[axis], sizes_);
      }
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Sizes& actual = Domain::array(results[i]).shape;
      if (actual != evaluated(node.results[i].shape)) {
        fail_argument("result {} has the shape [{}], and is declared as [{}]", i, join(actual),
                      join(evaluated(node.results[i].shape)));
      }
    }
  }

  Sizes evaluated(const graph::Shape& shape) const {
    Sizes sizes;
    for (const sym::Expr& size : shape) {
      sizes.push_back(sym::evaluate(size, sizes_));
    }
    return sizes;
  }

  Values call(graph::RegionPointer region, Values operands) const {
    graph::Ranks ranks;
    for (const Value& operand : operands) {
      ranks.emplace_back(Domain::array(operand).type, Domain::array(operand).shape.size());
    }
    if (region->is_open() && ranks != region->ranks()) {
      region = region->region_for(ranks);
    }

    Array sizes = {i64, {std::ssize(region->sizes())}, {}};
    for (const std::int64_t size : evaluated(region->sizes())) {
      sizes.elements.push_back(Element::from_integer(size));
    }
    operands.insert(operands.begin(), Domain::exact(std::move(sizes)));

    const graph::Sample sample = sizes_of(region->graph, operands);
    return region->is_open() && !region->serves(sample)
               ? run(region->graph_for(sample), std::move(operands), next_seed_)
               : run(region->graph, std::move(operands), next_seed_);
  }

  Values repeat(const graph::Loop& loop, const Values& operands) {
    const auto carried = static_cast<std::ptrdiff_t>(loop.carried);
    Values state(operands.begin(), operands.begin() + carried);
    std::vector<Values> lists(loop.empty.size());

    bool goes_on = true;
    for (std::int64_t step = 0; goes_on && step < sym::evaluate(loop.steps, sizes_); ++step) {
      if (loop.counter) {
        sizes_[*loop.counter] = step;
      }
      for (std::size_t i = loop.carried; i < operands.size(); ++i) {
        state.push_back(i < loop.carried + loop.scanned ? row(operands[i], step) : operands[i]);
      }

      state = call(loop.regions[0], std::move(state));
      if (loop.is_conditional) {
        goes_on = holds(Domain::array(state[0]));
        state.erase(state.begin());
      }
      for (std::size_t list = lists.size(); list-- > 0; state.pop_back()) {
        lists[list].push_back(std::move(state.back()));
      }
    }

    for (std::size_t list = 0; list < lists.size(); ++list) {
      const auto& [type, shape] = loop.empty[list];
      state.push_back(lists[list].empty()
                          ? Domain::exact(Array::zeros(type, evaluated(shape)))
                          : collected(lists[list], list + loop.joined >= lists.size()));
    }
    return state;
  }

  static bool holds(const Array& condition) {
    if (condition.elements.size() != 1 || is_float(condition.type)) {
      fail_argument("its condition is {} [{}], and must be one integer or boolean", condition.type,
                    join(condition.shape));
    }
    return condition.elements[0].integer() != 0;
  }

  static Value moved(graph::Operation operation, const std::vector<const Value*>& operands,
                     const Sizes& shape) {
    const DType type = Domain::array(*operands[0]).type;
    std::vector<graph::NodeId> ids(operands.size());
    return Domain::compute({std::move(operation), ids, type, {shape.begin(), shape.end()}},
                           operands, {});
  }

  static Value row(const Value& sequence, std::int64_t index) {
    const Sizes& shape = Domain::array(sequence).shape;
    const Value position = Domain::exact({i64, {}, {Element::from_integer(index)}});
    return moved(graph::Gather{0}, {&sequence, &position}, {shape.begin() + 1, shape.end()});
  }

  static Value collected(const Values& parts, bool is_joined) {
    const auto as_rows = [&](Sizes shape) {
      shape.insert(shape.begin(), is_joined ? 0 : 1, 1);
      return shape;
    };
    const Array& first = Domain::array(parts[0]);
    Sizes shape = as_rows(first.shape);
    shape[0] = 0;

    Values rows;
    for (const Value& part : parts) {
      const Array& array = Domain::array(part);
      const Sizes own = as_rows(array.shape);
      if (array.type != first.type ||
          !std::equal(own.begin() + 1, own.end(), shape.begin() + 1, shape.end())) {
        fail_argument("one step gives {} [{}] to collect, and a later one {} [{}]", first.type,
                      join(first.shape), array.type, join(array.shape));
      }
      rows.push_back(moved(graph::Reshape{}, {&part}, own));
      shape[0] += own[0];
    }
    std::vector<const Value*> operands;
    std::ranges::transform(rows, std::back_inserter(operands), [](Value& each) { return &each; });
    return moved(graph::Concat{0}, operands, shape);
  }

  const graph::Graph& graph_;
  graph::Sample sizes_;
  std::int64_t& next_seed_;
  std::map<graph::NodeId, std::vector<sym::Requirement>> requirements_ =
      requirements_by_node(graph_);
  Values values_;
  /// Of control flow.
  std::map<graph::NodeId, Values> results_;
};

/// Runs the graph on inputs by name, and gives its outputs by name.
template <typename Domain>
std::map<std::string, typename Domain::Value> interpret(const graph::Graph& graph,
                                                        const Arrays& inputs) {
  std::vector<typename Domain::Value> values;
  for (const Array* input : in_order(graph.inputs, inputs)) {
    values.push_back(Domain::exact(*input));
  }
  values = GraphInterpreter<Domain>::run(graph, std::move(values));

  std::map<std::string, typename Domain::Value> outputs;
  for (std::size_t port = 0; port < values.size(); ++port) {
    outputs[graph.outputs[port].name] = std::move(values[port]);
  }
  return outputs;
}

}  // namespace braze::reference
