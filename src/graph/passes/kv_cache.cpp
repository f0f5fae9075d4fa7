#include "graph/passes/kv_cache.h"

#include <algorithm>
#include <unordered_map>

#include "graph/control_flow.h"
#include "graph/passes/last_positions.h"
#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"
#include "graph/shape.h"
#include "symbolic/facts.h"

namespace braze::graph {
namespace {

using sym::Expr;

constexpr std::string_view flag_name = "use_cache_branch";
constexpr std::string_view past_prefix = "past_key_values";
constexpr std::string_view present_prefix = "present";

Shape resized(Shape shape, int axis, const Expr& size) {
  shape[axis] = size;
  return shape;
}

/// How a present is made.
struct Appending {
  NodeId concat;
  /// The scatter, or else the concat.
  NodeId whole;
  NodeId past;
  int axis;
};

class Presents {
 public:
  explicit Presents(const Graph& graph) : graph_(graph), facts_(all_of(graph.guards)) {}

  /// The node before any reshapes that only give its sizes other names.
  NodeId unrenamed(NodeId id) const {
    const auto is_equal = [&](const Expr& a, const Expr& b) { return facts_.proves(equal(a, b)); };
    while (graph_[id].as<Reshape>() != nullptr &&
           std::ranges::equal(graph_[id].shape, graph_[graph_[id].operands[0]].shape, is_equal)) {
      id = graph_[id].operands[0];
    }
    return id;
  }

  std::optional<Appending> appending_of(std::size_t output) const {
    const NodeId whole = unrenamed(graph_.outputs[output].node);
    const auto* scatter = graph_[whole].as<Scatter>();
    const NodeId joined = scatter != nullptr ? operand(whole, 0) : whole;
    const auto* concat = graph_[joined].as<Concat>();
    if (concat == nullptr || (scatter != nullptr && (scatter->op || scatter->axis != concat->axis ||
                                                     operand(whole, 2) != operand(joined, 1)))) {
      return std::nullopt;
    }
    return Appending{joined, whole, operand(joined, 0), concat->axis};
  }

 private:
  NodeId operand(NodeId id, int position) const { return unrenamed(graph_[id].operands[position]); }

  const Graph& graph_;
  const sym::Facts facts_;
};

class CacheUpdater : Appender {
 public:
  CacheUpdater(const Graph& graph, const DecoderPorts& ports)
      : graph_(graph), ports_(ports), presents_(graph) {
    for (std::size_t i = 0; i < ports.caches.size(); ++i) {
      const KvCache& cache = ports.caches[i];
      pasts_[graph.inputs[cache.past].node] = i;

      // In a graph for an unusual call, the present may be something else. All of it is written
      // then.
      const std::optional<Appending> appending = presents_.appending_of(cache.present);
      const bool appends = appending && appending->axis == cache.axis &&
                           appending->past == graph.inputs[cache.past].node &&
                           graph[appending->concat].operands.size() == 2;
      written_at_.insert({presents_.unrenamed(graph.outputs[cache.present].node), {i, appends}});
    }
  }

  Graph run() && {
    Graph result = rebuild(graph_, [&](NodeId id, Node node, std::vector<Node>& nodes) {
      nodes_ = &nodes;
      const auto past = pasts_.find(id);
      NodeId added = past != pasts_.end() ? add_buffer(past->second, node) : add(std::move(node));
      const auto [first, end] = written_at_.equal_range(id);
      std::for_each(first, end, [&](const auto& present) { added = write(present.second, added); });
      return added;
    });
    nodes_ = &result.nodes;

    const Expr& length = made_[0].length;
    // This comes first, since other requirements may only say the same less clearly.
    result.requirements.insert(result.requirements.begin(),
                               {less_equal(length, cache_capacity()),
                                "the KV cache would grow to {}, beyond its capacity of {}",
                                {{length}, {cache_capacity()}}});
    for (std::size_t i = 0; i < made_.size(); ++i) {
      const KvCache& cache = ports_.caches[i];
      result.inputs[cache.past].node = made_[i].buffer;
      result.outputs[cache.present].node = made_[i].written;
      result.outputs[cache.present].length = length;
      result.requirements.push_back(fit_of(cache, length));
    }
    for (const KvCache& cache : ports_.constant_caches) {
      // Each step would copy the whole cache.
      if (presents_.unrenamed(graph_.outputs[cache.present].node) ==
          graph_.inputs[cache.past].node) {
        empty(result.outputs[cache.present]);
      }
    }
    for (const std::size_t port : ports_.unwanted) {
      empty(result.outputs[port]);
    }

    result = keep_last_positions(remove_dead_code(std::move(result)), other_outputs(),
                                 made_[0].count, kept_positions());
    return with_cache_state(std::move(result), ports_);
  }

 private:
  struct Present {
    std::size_t cache;
    bool appends;
  };

  struct Made {
    NodeId buffer = 0;
    NodeId written = 0;
    Expr length;
    /// Of the new positions.
    Expr count;
  };

  sym::Requirement fit_of(const KvCache& cache, const Expr& length) const {
    const Shape& shape = graph_[graph_.outputs[cache.present].node].shape;
    const Shape fitting = resized(graph_[graph_.inputs[cache.past].node].shape, cache.axis, length);
    std::vector<Expr> equalities;
    std::ranges::transform(shape, fitting, std::back_inserter(equalities), sym::equal);
    return {
        all_of(equalities), "a present is {}, where its past makes room for {}", {shape, fitting}};
  }

  std::vector<std::size_t> other_outputs() const {
    std::vector<std::size_t> outputs;
    for (std::size_t port = 0; port < graph_.outputs.size(); ++port) {
      if (!ports_.is_present(port)) {
        outputs.push_back(port);
      }
    }
    return outputs;
  }

  void empty(OutputPort& port) {
    const Node& like = at(port.node);
    port.node = append(
        {Fill{Scalar::from_integer(like.type, 0)}, {}, like.type, Shape(like.shape.size(), 0)});
  }

  /// What reads a cache in the type that it is kept in need not see it widened first.
  NodeId add(Node node) {
    const NodeId* operand = operands_of(node, ScalarOp::cast);
    const auto kept = operand != nullptr ? widened_.find(*operand) : widened_.end();
    return kept != widened_.end() && at(kept->second).type == node.type ? kept->second
                                                                        : append(std::move(node));
  }

  NodeId as_type(NodeId id, DType type) {
    return at(id).type == type ? id : append({Pointwise{ScalarOp::cast}, {id}, type, at(id).shape});
  }

  NodeId front_of(NodeId buffer, const Node& like) {
    const std::size_t rank = like.shape.size();
    const NodeId front = append({Slice{Shape(rank, 0), std::vector<std::int64_t>(rank, 1)},
                                 {buffer},
                                 at(buffer).type,
                                 like.shape});
    const NodeId wide = as_type(front, like.type);
    if (wide != front) {
      widened_[wide] = front;
    }
    return wide;
  }

  /// Adds a cache's buffer as an input, and gives the view of it that replaces the past.
  NodeId add_buffer(std::size_t cache, const Node& like) {
    const Shape room = resized(like.shape, ports_.caches[cache].axis, cache_capacity());
    made_[cache].buffer =
        append({Input{}, {}, like.type == f32 ? ports_.cache_type : like.type, room});
    return front_of(made_[cache].buffer, like);
  }

  NodeId places_up_to(const Expr& end, const Shape& shape, int axis) {
    const NodeId start = append({Size{end - shape[axis]}, {}, i64, shape});
    const NodeId steps = append({Iota{axis}, {}, i64, shape});
    return append({Pointwise{ScalarOp::add}, {steps, start}, i64, shape});
  }

  /// Scatters the new elements into the cache's buffer, and gives the view that replaces the
  /// present.
  NodeId write(Present present, NodeId id) {
    const int axis = ports_.caches[present.cache].axis;
    Made& made = made_[present.cache];
    const Node whole = at(id);
    const DType type = at(made.buffer).type;
    const NodeId updates = as_type(present.appends ? whole.operands.back() : id, type);
    const Shape shape = at(updates).shape;
    const Shape room = resized(shape, axis, cache_capacity());
    made.length = whole.shape[axis];
    made.count = shape[axis];

    const NodeId places = present.appends && whole.as<Scatter>() != nullptr
                              ? whole.operands[1]
                              : places_up_to(made.length, shape, axis);
    const NodeId buffer = append({Reshape{}, {made.buffer}, type, room});
    made.written = append({Scatter{std::nullopt, axis}, {buffer, places, updates}, type, room});
    return front_of(made.written, whole);
  }

  const Graph& graph_;
  const DecoderPorts& ports_;
  const Presents presents_;
  /// By the old graph's ids.
  std::unordered_map<NodeId, std::size_t> pasts_;
  std::unordered_multimap<NodeId, Present> written_at_;
  /// By the new graph's: the view of a cache that a node widens.
  std::unordered_map<NodeId, NodeId> widened_;
  std::vector<Made> made_{ports_.caches.size()};
};

/// Work on positions and masks goes before the first matmul, so that nothing lies between that and
/// the rotations and cache writes behind it. Work on weights stays where it is needed.
Graph with_positions_first(Graph graph) {
  // The order of control flow also says where its sizes are known.
  if (has_control_flow(graph)) {
    return graph;
  }
  std::vector<bool> follows_matmul;
  for (const Node& node : graph.nodes) {
    const auto follows = [&](NodeId id) { return follows_matmul[id]; };
    follows_matmul.push_back(node.as<Matmul>() != nullptr ||
                             std::ranges::any_of(node.operands, follows));
  }
  std::vector<bool> goes_first(graph.nodes.size());
  for (NodeId id = std::ssize(graph.nodes); id-- > 0;) {
    if (goes_first[id] || (!follows_matmul[id] && !constant_count(graph[id].shape))) {
      goes_first[id] = true;
      std::ranges::for_each(graph[id].operands,
                            [&](NodeId operand) { goes_first[operand] = true; });
    }
  }

  std::vector<Node> old = std::exchange(graph.nodes, {});
  std::vector<NodeId> new_ids(old.size());
  for (const bool is_first : {true, false}) {
    for (std::size_t id = 0; id < old.size(); ++id) {
      if (goes_first[id] == is_first) {
        new_ids[id] = static_cast<NodeId>(graph.nodes.size());
        renumber_operands(graph.nodes.emplace_back(std::move(old[id])), new_ids);
      }
    }
  }
  renumber_ports(graph, new_ids);
  return graph;
}

std::vector<KvCache> find_kv_caches(const Graph& graph) {
  const Presents presents(graph);
  const std::vector<std::optional<NodeId>> users = sole_users(graph);
  const auto is_read_once = [&](NodeId id) {
    while (users[id] && graph[*users[id]].as<Reshape>() != nullptr) {
      id = *users[id];
    }
    return users[id].has_value();
  };

  std::vector<KvCache> caches;
  for (std::size_t present = 0; present < graph.outputs.size(); ++present) {
    const std::optional<Appending> appending = presents.appending_of(present);
    if (!appending) {
      continue;
    }
    const auto [concat, whole, read, axis] = *appending;
    const auto input = std::ranges::find(graph.inputs, read, &InputPort::node);
    const std::size_t past = input - graph.inputs.begin();
    if (input != graph.inputs.end() && !input->shape[axis].constant() && is_read_once(read) &&
        (whole == concat || is_read_once(concat)) && input->values.empty() && !input->updated_by &&
        std::ranges::count(caches, past, &KvCache::past) == 0) {
      caches.push_back({past, present, axis, whole != concat, graph[concat].shape});
    }
  }
  return caches;
}

}  // namespace

bool DecoderPorts::is_past(std::size_t input) const {
  return std::ranges::count(caches, input, &KvCache::past) != 0 ||
         std::ranges::count(constant_caches, input, &KvCache::past) != 0;
}

bool DecoderPorts::is_present(std::size_t output) const {
  return std::ranges::count(caches, output, &KvCache::present) != 0 ||
         std::ranges::count(constant_caches, output, &KvCache::present) != 0;
}

DecoderPorts find_decoder_ports(const Graph& graph) {
  DecoderPorts ports{find_kv_caches(graph)};
  const auto flag = std::ranges::find(graph.inputs, flag_name, &InputPort::name);
  if (flag == graph.inputs.end() || flag->values.size() != 1) {
    return ports;
  }

  ports.flag = flag - graph.inputs.begin();
  for (std::size_t past = 0; past < graph.inputs.size(); ++past) {
    std::string name = graph.inputs[past].name;
    if (!name.starts_with(past_prefix) || ports.is_past(past)) {
      continue;
    }
    name.replace(0, past_prefix.size(), present_prefix);
    if (const auto present = std::ranges::find(graph.outputs, name, &OutputPort::name);
        present != graph.outputs.end()) {
      ports.constant_caches.push_back(
          {past, static_cast<std::size_t>(present - graph.outputs.begin())});
    }
  }
  return ports;
}

Graph with_cache_state(Graph graph, const DecoderPorts& ports) {
  std::vector<Expr> sizes;
  for (const KvCache& cache : ports.caches) {
    InputPort& port = graph.inputs[cache.past];
    const Expr length = std::exchange(port.shape[cache.axis], cache_capacity());
    port.updated_by = cache.present;
    if (DType& type = graph.nodes[port.node].type; type == f32) {
      type = ports.cache_type;
    }

    sizes.push_back(length.kind() == sym::Kind::symbol ? length : sym::symbol("$length"));
    if (sizes.back() != length) {
      graph.requirements.push_back({equal(length, sizes.back()),
                                    "the inputs imply a past of {}, and it is {}",
                                    {{length}, {sizes.back()}}});
    }
  }
  sizes.push_back(kept_positions());
  if (ports.flag) {
    sizes.push_back(std::exchange(graph.inputs[*ports.flag].values, {})[0]);
  }
  return with_sizes_input(std::move(graph), sizes);
}

Graph update_caches_in_place(const Graph& graph, const DecoderPorts& ports) {
  return with_positions_first(CacheUpdater(graph, ports).run());
}

}  // namespace braze::graph
