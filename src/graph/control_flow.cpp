// The part of the Builder that adds control flow, and the functions of control_flow.h.
#include "graph/control_flow.h"

#include <algorithm>
#include <concepts>

#include "base/error.h"
#include "graph/builder.h"
#include "graph/shape.h"
#include "symbolic/tape.h"

namespace braze::graph {
namespace {

using sym::Expr;
using Types = std::vector<TensorType>;

Types types_of(const std::vector<Value>& values) {
  Types types;
  for (const Value value : values) {
    types.push_back({value.type(), value.shape()});
  }
  return types;
}

Ranks ranks_of(const Types& types) {
  Ranks ranks;
  for (const auto& [type, shape] : types) {
    ranks.emplace_back(type, shape.size());
  }
  return ranks;
}

std::string ranks_text(const Ranks& ranks) {
  return join(ranks, ", ",
              [](const auto& each) { return format("{} of rank {}", each.first, each.second); });
}

/// Their sizes are compared in each call.
void check_ports(std::string_view operation, const Region& region, const Types& operands,
                 const Types& results, std::size_t first_output = 0) {
  if (region.ranks() != ranks_of(operands)) {
    fail_argument("{}: its region takes ({}), not ({})", operation, ranks_text(region.ranks()),
                  ranks_text(ranks_of(operands)));
  }

  Ranks given;
  for (std::size_t port = first_output; port < region.graph.outputs.size(); ++port) {
    const Node& node = region.graph[region.graph.outputs[port].node];
    given.emplace_back(node.type, node.shape.size());
  }
  if (!region.is_open() && given != ranks_of(results)) {
    fail_argument("{}: its region gives ({}), not ({})", operation, ranks_text(given),
                  ranks_text(ranks_of(results)));
  }
}

/// With those from `first` to `end` as one step has them.
Types without_first_axes(Types types, std::size_t first, std::size_t end) {
  for (std::size_t i = first; i < end; ++i) {
    if (types[i].shape.empty()) {
      fail_argument("loop: what it scans or collects needs an axis");
    }
    types[i].shape.erase(types[i].shape.begin());
  }
  return types;
}

void check_steps_agree(const Loop& loop, const Graph& body, const Types& operands,
                       const Types& results) {
  if (loop.is_conditional && (body.outputs.empty() || is_float(body[body.outputs[0].node].type))) {
    fail_argument("loop: its condition must be one integer or boolean");
  }
  Ranks first = ranks_of(operands);
  Ranks next = ranks_of(results);
  first.resize(loop.carried);
  next.resize(loop.carried);
  if (first != next) {
    fail_argument("loop: it carries ({}), and a step gives ({})", ranks_text(first),
                  ranks_text(next));
  }
}

/// A size that the loop defines is that of a first carried value, or else 0.
Types empty_collections(const Loop& loop, const Types& operands, const Types& results) {
  sym::Substitution sizes;
  for (std::size_t i = 0; i < results.size(); ++i) {
    for (std::size_t axis = 0; axis < results[i].shape.size(); ++axis) {
      if (std::ranges::count(loop.defines, results[i].shape[axis]) != 0) {
        sizes.emplace(results[i].shape[axis], i < loop.carried ? operands[i].shape[axis] : 0);
      }
    }
  }

  Types empty(results.begin() + static_cast<std::ptrdiff_t>(loop.carried), results.end());
  for (TensorType& collection : empty) {
    std::ranges::for_each(collection.shape, [&](Expr& size) { size = substitute(size, sizes); });
    collection.shape[0] = 0;
  }
  return empty;
}

}  // namespace

const ControlFlow* Node::control_flow() const {
  return std::visit(
      []<typename Each>(const Each& each) -> const ControlFlow* {
        if constexpr (std::derived_from<Each, ControlFlow>) {
          return &each;
        }
        return nullptr;
      },
      operation);
}

Ranks Region::ranks() const {
  Ranks ranks;
  for (const InputPort& port : std::span(graph.inputs).subspan(1)) {
    ranks.emplace_back(graph[port.node].type, port.shape.size());
  }
  return ranks;
}

bool Region::serves(const Sample& sample) const {
  return std::ranges::all_of(graph.guards,
                             [&](const Expr& guard) { return evaluate(guard, sample) != 0; });
}

Graph with_sizes_input(Graph graph, const std::vector<Expr>& symbols) {
  const Shape shape = {std::ssize(symbols)};
  graph.inputs.insert(graph.inputs.begin(),
                      {sizes_input_name, static_cast<NodeId>(graph.nodes.size()), shape, symbols});
  graph.nodes.push_back({Input{}, {}, i64, shape});
  return graph;
}

RegionPointer region_of(Graph graph) {
  std::vector<Expr> sizes = std::exchange(graph.inputs.front().values, {});
  const std::vector<Expr> used = symbols_of(graph);
  std::erase_if(sizes, [&](const Expr& size) { return std::ranges::count(used, size) == 0; });

  InputPort& port = graph.inputs.front();
  port.shape = graph.nodes[port.node].shape = {std::ssize(sizes)};
  port.values = std::move(sizes);
  return std::make_shared<const Region>(Region{std::move(graph)});
}

bool has_control_flow(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, &Node::control_flow);
}

bool is_open(const Node& node) {
  return node.control_flow() != nullptr &&
         std::ranges::any_of(node.control_flow()->regions, &Region::is_open);
}

std::map<NodeId, std::vector<sym::Requirement>> requirements_by_node(const Graph& graph) {
  std::unordered_map<Expr, NodeId> definers;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (const ControlFlow* flow = graph[id].control_flow()) {
      std::ranges::for_each(flow->defines, [&](const Expr& symbol) { definers[symbol] = id; });
    }
  }

  std::map<NodeId, std::vector<sym::Requirement>> placed;
  for (const sym::Requirement& requirement : graph.requirements) {
    Symbols symbols;
    if (!definers.empty()) {
      symbols.add(requirement);
    }
    NodeId last = -1;
    for (const Expr& symbol : symbols.in_order()) {
      last = definers.contains(symbol) ? std::max(last, definers.at(symbol)) : last;
    }
    placed[last].push_back(requirement);
  }
  return placed;
}

void Builder::take_sizes(const std::vector<Expr>& symbols) {
  const Shape shape = {std::ssize(symbols)};
  inputs_.insert(inputs_.begin(),
                 {sizes_input_name, add(Input{}, {}, i64, shape).id(), shape, symbols});
  input_names_.insert(sizes_input_name);
}

const Symbols& Builder::symbols() {
  for (const InputPort& port : inputs_) {
    symbols_.add(port.values);
  }
  for (; scanned_nodes_ < nodes_.size(); ++scanned_nodes_) {
    symbols_.add(nodes_[scanned_nodes_]);
  }
  for (; scanned_requirements_ < conditions_.requirements().size(); ++scanned_requirements_) {
    symbols_.add(conditions_.requirements()[scanned_requirements_]);
  }
  symbols_.add(conditions_.guards());
  return symbols_;
}

void Builder::read_sizes(Value x, const std::vector<Expr>& sizes) {
  if (constant_count(x.shape()) != sizes.size()) {
    fail_argument("read: {}{} cannot give the sizes {}", x.type(), shape_text(x.shape()),
                  shape_text(sizes));
  }
  if (new_symbols({{i64, sizes}}) != sizes) {
    fail_argument("read: {} are not all sizes that nothing has used yet", shape_text(sizes));
  }
  add_control_flow(ReadSizes{{.defines = sizes}}, {x}, {});
}

Value Builder::new_seed(std::optional<std::int64_t> origin) {
  return add_control_flow(NewSeed{{}, origin}, {}, {{u64, {}}})[0];
}

std::vector<Value> Builder::call(const RegionPointer& region, const std::vector<Value>& operands,
                                 const Types& results) {
  check_ports("call", *region, types_of(operands), results);
  return add_control_flow(Call{{{region}, new_symbols(results)}}, operands, results);
}

std::vector<Value> Builder::branch(const Expr& condition, const RegionPointer& then,
                                   const RegionPointer& otherwise,
                                   const std::vector<Value>& operands, const Types& results) {
  check_ports("if", *then, types_of(operands), results);
  check_ports("if", *otherwise, types_of(operands), results);
  return add_control_flow(If{{{then, otherwise}, new_symbols(results)}, condition}, operands,
                          results);
}

std::vector<Value> Builder::loop(Loop loop, const RegionPointer& body,
                                 const std::vector<Value>& operands, const Types& results) {
  if (loop.carried + loop.scanned > operands.size() || loop.carried > results.size()) {
    fail_argument("loop: it carries {} values, and has {} results", loop.carried, results.size());
  }
  const auto has_axis = [](const TensorType& type) { return !type.shape.empty(); };
  if (loop.joined > results.size() - loop.carried ||
      !std::ranges::all_of(std::span(results).last(loop.joined), has_axis)) {
    fail_argument("loop: it does not collect {} tensors with an axis to join", loop.joined);
  }
  const Types given = types_of(operands);
  check_ports("loop", *body, without_first_axes(given, loop.carried, loop.carried + loop.scanned),
              without_first_axes(results, loop.carried, results.size() - loop.joined),
              loop.is_conditional);
  if (!body->is_open()) {
    check_steps_agree(loop, body->graph, given, results);
  }

  for (const Value scanned : std::span(operands).subspan(loop.carried, loop.scanned)) {
    conditions_.require({less_equal(loop.steps, scanned.size(0)),
                         "loop: {} steps cannot scan {}",
                         {{loop.steps}, scanned.shape()}});
  }
  loop.regions = {body};
  loop.defines = new_symbols(results);
  if (loop.empty.empty()) {
    loop.empty = empty_collections(loop, given, results);
  }
  return add_control_flow(std::move(loop), operands, results);
}

std::vector<Expr> Builder::new_symbols(const Types& types) {
  Symbols found;
  const Symbols& known = symbols();
  for (const TensorType& type : types) {
    for (const Expr& size : type.shape) {
      if (size.kind() == sym::Kind::symbol && !known.contains(size)) {
        found.add(size);
      }
    }
  }
  return found.in_order();
}

template <typename Flow>
std::vector<Value> Builder::add_control_flow(Flow flow, const std::vector<Value>& operands,
                                             const Types& results) {
  Symbols needed;
  needed.add(Node{flow, {}, boolean, {}});
  for (const Expr& symbol : flow.defines) {
    if (needed.contains(symbol) || symbol.name().starts_with('$')) {
      fail_argument("the size '{}' cannot be defined here", symbol.name());
    }
    conditions_.declare_late(symbol);
    symbols_.add(symbol);
  }
  flow.context = conditions_.context();
  return add_several(std::move(flow), operands, results);
}

}  // namespace braze::graph
