#include "onnx/importer.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "graph/control_flow.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"
#include "onnx/call.h"
#include "onnx/context.h"
#include "onnx/custom.h"
#include "onnx/operators.h"
#include "onnx/region_builder.h"

namespace braze::onnx {

Importer::Importer(Place place, const graph::Sample* sample)
    : place_(std::move(place)),
      builder_(graph::Conditions(sample)),
      known_(builder_),
      scopes_{{{}, place_.weights}} {}

graph::Graph Importer::import(const Signature& signature) {
  for (const sym::Expr& hint : signature.hints) {
    builder_.conditions().decide(hint);
  }
  for (const graph::InputPort& port : signature.ports.inputs) {
    const Value input =
        builder_.input(port.name, signature.ports[port.node].type, port.shape, port.values);
    known_.bind(input, port.values);
    define(port.name, builder_.reshape(input, builder_.conditions().simplify(port.shape)));
  }
  symbols_.reserve(builder_.symbols().in_order());

  const Names names = output_names(contents().graph);
  const Values outputs = import_graph(contents().graph, names);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    builder_.output(names[i], outputs[i]);
  }

  const graph::Sample* sample = builder_.conditions().sample();
  graph::Graph graph = std::move(builder_).finish();
  return has_control_flow(graph) ? std::move(graph) : specialize(std::move(graph), sample);
}

Values Importer::import_graph(const GraphProto& graph, const Names& outputs) {
  open_scope(graph);
  Values values = import_nodes(graph, 0, outputs);
  scopes_.pop_back();
  return values;
}

Values Importer::import_formula(const GraphProto& graph, const Values& arguments) {
  if (arguments.size() != graph.inputs.size()) {
    fail_argument("its graph takes {} inputs, not {}", graph.inputs.size(), arguments.size());
  }
  open_scope(graph);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    define(graph.inputs[i].name, arguments[i]);
  }
  std::ranges::for_each(graph.nodes, [&](const NodeProto& node) { import_node(node); });

  Values outputs;
  for (const ValueInfo& output : graph.outputs) {
    outputs.push_back(lookup(output.name));
  }
  scopes_.pop_back();
  return outputs;
}

void Importer::open_scope(const GraphProto& graph) {
  const auto weights = std::make_shared<Weights>(Weights{{}, scopes_.back().weights});
  weights->own.reserve(graph.initializers.size());
  for (const TensorProto& tensor : graph.initializers) {
    weights->own.emplace(tensor.name, &tensor);
  }
  scopes_.push_back({{}, weights});
  scopes_.back().values.reserve(graph.nodes.size());
}

std::pair<const Value*, const TensorProto*> Importer::find(const std::string& name) const {
  for (std::size_t level = scopes_.size(); level-- > 0;) {
    const Scope& scope = scopes_[level];
    if (const auto found = scope.values.find(name); found != scope.values.end()) {
      return {&found->second, nullptr};
    }
    // The first scope stands for all the graphs around a region.
    for (const Weights* weights = scope.weights.get(); weights != nullptr;
         weights = level == 0 ? weights->outer.get() : nullptr) {
      if (const auto found = weights->own.find(name); found != weights->own.end()) {
        return {nullptr, found->second};
      }
    }
  }
  return {};
}

const Value* Importer::find_value(const std::string& name) const {
  return find(name).first;
}

Value Importer::lookup(const std::string& name) {
  const auto [value, weight] = find(name);
  if (value != nullptr) {
    if (is_open(*value)) {
      throw graph::LateGuard();
    }
    return *value;
  }
  if (weight == nullptr) {
    fail_argument("'{}' is not defined", name);
  }
  const auto known = weights_.find(weight);
  return known != weights_.end() ? known->second
                                 : weights_.emplace(weight, constant(*weight)).first->second;
}

void Importer::define(const std::string& name, Value value) {
  scopes_.back().values.insert_or_assign(name, value);
}

Value Importer::constant(const TensorProto& tensor) {
  if (narrow_bits(tensor.type) != 0) {
    return decoded(builder_, tensor);
  }
  return builder_.constant(element_type(tensor.type),
                           Shape(tensor.shape.begin(), tensor.shape.end()), tensor.data);
}

Value Importer::lookup_sizes(const std::string& name) {
  Value x = lookup(name);
  if (!known_.must_be_read(x)) {
    return x;
  }

  Shape shape;
  for (const sym::Expr& size : x.shape()) {
    shape.emplace_back(known_.pin(size));
  }
  x = builder_.reshape(x, shape);
  const std::int64_t count = graph::constant_count(shape).value();
  if (count > max_known_elements) {
    fail_too_many_sizes();
  }

  const std::vector<sym::Expr> symbols = symbols_.for_elements(name, x.type(), count);
  builder_.read_sizes(x, symbols);
  known_.bind(x, symbols);
  define(name, x);
  return x;
}

Importer::Place Importer::inner_place() const {
  const graph::Conditions& conditions = builder_.conditions();
  return {place_.contents, scopes_.back().weights, place_.depth + 1,
          place_.is_guess || conditions.sample() != nullptr || !conditions.guards().empty()};
}

Values Importer::import_nodes(const GraphProto& graph, std::size_t first, const Names& outputs) {
  const std::size_t scope_count = scopes_.size();
  std::size_t position = first;
  try {
    for (; position < graph.nodes.size(); ++position) {
      import_node(graph.nodes[position]);
    }
  } catch (const graph::LateGuard&) {
    // What the node has added so far is dead code.
    scopes_.resize(scope_count);
  }
  if (position < graph.nodes.size()) {
    import_rest(graph, position, outputs);
  }

  Values values;
  for (const std::string& name : outputs) {
    const Value* value = find_value(name);
    values.push_back(value != nullptr ? *value : lookup(name));
  }
  return values;
}

void Importer::import_node(const NodeProto& node) {
  const std::string context = context_of(node);
  builder_.conditions().set_context(context);
  builder_.set_provenance(graph::Provenance(title_of(node)));
  with_context(context, [&] {
    if (++imported_ > max_nodes) {
      fail(ErrorKind::unsupported, "the model unrolls to more than {} nodes", max_nodes);
    }

    Call call(*this, node);
    const std::vector<graph::CustomPointer> custom = overloads_of(node.op, contents().settings);
    Values results =
        custom.empty() ? find_operator(node.op)->import(call) : import_custom(call, custom);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) {
        continue;
      }
      if (i >= results.size()) {
        fail(ErrorKind::unsupported, "output {} is not supported", i);
      }
      if (!is_open(results[i])) {
        const Shape shape = builder_.conditions().simplify(results[i].shape());
        if (!std::ranges::all_of(shape, is_short)) {
          fail(ErrorKind::unsupported, "a size takes more than {} operations", max_size_operations);
        }
        results[i] = known_.fold(builder_.reshape(results[i], shape));
      }
    }

    // Only now is it certain that the node will not be imported again.
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i].empty()) {
        define(node.outputs[i], results[i]);
      }
    }
  });
}

void Importer::import_rest(const GraphProto& graph, std::size_t first, const Names& outputs) {
  const Uses& uses = contents().uses_of(graph);
  std::set<std::string> later(outputs.begin(), outputs.end());
  std::erase_if(later, [&](const std::string& name) {
    return !uses.last_definition.contains(name) || uses.last_definition.at(name) < first;
  });
  if (later.empty()) {
    return;
  }
  const Names names(later.begin(), later.end());

  RegionBuilder rest(*this);
  for (const std::string& name : names_read_from(graph, first)) {
    rest.share(name, *find_value(name));
  }

  // Graphs that differ in what came before mostly agree in their rest. Were it not shared, each
  // size from data would double the number of plans.
  const std::string key =
      format("{} {}\n{}", static_cast<const void*>(&graph), first, rest.description());
  graph::RegionPointer region = contents().find_region(key);
  if (!region) {
    region = rest.finish(names, [&graph, first, names](Importer& inner) {
      return inner.import_nodes(graph, first, names);
    });
    contents().keep_region(key, region);
  }

  builder_.conditions().set_context("");
  builder_.set_provenance({});
  const Values results =
      builder_.call(region, rest.operands(), rest.named(rest.results_of(*region, names.size())));
  for (std::size_t i = 0; i < names.size(); ++i) {
    define(names[i], results[i]);
  }
}

/// Those that stand for values now, sorted. It goes through the shorter of two lists, since a graph
/// may have many rests, and a model many graphs.
Names Importer::names_read_from(const GraphProto& graph, std::size_t first) const {
  const auto& last_read = contents().uses_of(graph).last_read;
  std::set<std::string> names;
  const auto consider = [&](const auto& entries) {
    for (const auto& [name, unused] : entries) {
      const auto read = last_read.find(name);
      if (read != last_read.end() && read->second >= first && find_value(name) != nullptr) {
        names.insert(name);
      }
    }
  };
  for (const Scope& scope : scopes_) {
    if (scope.values.size() < last_read.size()) {
      consider(scope.values);
    } else {
      consider(last_read);
    }
  }
  return {names.begin(), names.end()};
}

Names output_names(const GraphProto& graph) {
  Names names;
  std::ranges::transform(graph.outputs, std::back_inserter(names), &ValueInfo::name);
  return names;
}

}  // namespace braze::onnx
