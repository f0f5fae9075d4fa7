// A kernel that reduces rows can read them in any order, but writes them only in its own. So a view
// that reorders the rows of a norm's result, as a window partition does, would be a copy. Before
// the norm it costs nothing.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/overloaded.h"
#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"

namespace braze::graph {
namespace {

/// A norm has some twenty nodes.
constexpr std::size_t most_moved_nodes = 64;

sym::Expr rows_of(const Node& node) {
  return sym::product(std::span(node.shape).first(node.shape.size() - 1));
}

/// Whether it has the rows of its operand, each whole, and as many of them.
bool is_row_view(const Graph& graph, const Node& node) {
  if (node.shape.size() < 2 || node.operands.empty() || graph[node.operands[0]].shape.size() < 2) {
    return false;
  }
  const Node& operand = graph[node.operands[0]];
  const int last = static_cast<int>(operand.shape.size()) - 1;
  return match(
      node.operation, [&](const Reshape&) { return node.shape.back() == operand.shape.back(); },
      [&](const Transpose& transpose) { return transpose.permutation.back() == last; },
      [&](const Gather& gather) { return gather.axis < last && node.shape == operand.shape; },
      [](const auto&) { return false; });
}

/// Whether all its rows are equal, being broadcast from one.
bool repeats_one_row(const Graph& graph, const Node& node) {
  return node.as<Fill>() != nullptr ||
         (node.as<Broadcast>() != nullptr && rows_of(graph[node.operands[0]]) == 1);
}

/// Whether each of its rows is made from that row of its operands alone.
bool works_on_rows(const Graph& graph, const Node& node) {
  const bool may = node.as<Pointwise>() != nullptr || node.as<Reduce>() != nullptr ||
                   node.as<Broadcast>() != nullptr || node.as<Reshape>() != nullptr;
  return may && !graph[node.operands[0]].shape.empty() &&
         rows_of(graph[node.operands[0]]) == rows_of(node);
}

/// Some views, and the work on rows that they move above.
struct Move {
  /// Both in order.
  std::vector<NodeId> views;
  std::vector<NodeId> work = {};
};

class Finder {
 public:
  explicit Finder(const Graph& graph)
      : graph_(graph), users_(sole_users(graph)), uses_(graph.nodes.size()) {
    for (const Node& node : graph.nodes) {
      std::ranges::for_each(node.operands, [&](NodeId operand) { ++uses_[operand]; });
    }
    for (const OutputPort& port : graph.outputs) {
      ++uses_[port.node];
    }
  }

  /// By their last view.
  std::unordered_map<NodeId, Move> find_all() const {
    std::unordered_map<NodeId, Move> moves;
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (graph_[id].as<Pointwise>() == nullptr) {
        continue;
      }
      Move move{views_after(id)};
      const auto reorders = [&](NodeId view) { return graph_[view].as<Reshape>() == nullptr; };
      if (std::ranges::any_of(move.views, reorders) && find_work(id, move.work)) {
        moves.emplace(move.views.back(), std::move(move));
      }
    }
    return moves;
  }

 private:
  std::vector<NodeId> views_after(NodeId id) const {
    std::vector<NodeId> views;
    while (users_[id] && is_row_view(graph_, graph_[*users_[id]]) &&
           graph_[*users_[id]].operands[0] == id) {
      id = views.emplace_back(*users_[id]);
    }
    return views;
  }

  /// All that serves only `last`. Returns whether that has a reduction, and reads only rows as long
  /// as those of the views.
  bool find_work(NodeId last, std::vector<NodeId>& work) const {
    bool reduces = false;
    for (std::map<NodeId, int, std::greater<>> uses = {{last, 1}}; !uses.empty();) {
      const auto [id, count] = *uses.begin();
      uses.erase(uses.begin());
      const Node& node = graph_[id];
      if (repeats_one_row(graph_, node)) {
        continue;
      }

      if (count == uses_[id] && works_on_rows(graph_, node) && work.size() < most_moved_nodes) {
        work.insert(work.begin(), id);
        reduces = reduces || node.as<Reduce>() != nullptr;
        std::ranges::for_each(node.operands, [&](NodeId operand) { ++uses[operand]; });
      } else if (node.shape.back() != graph_[last].shape.back()) {
        return false;
      }
    }
    return reduces;
  }

  const Graph& graph_;
  std::vector<std::optional<NodeId>> users_;
  std::vector<int> uses_;
};

/// The work is done again on a matrix of the reordered rows, which leaves the old nodes dead.
class Mover : Appender {
 public:
  explicit Mover(const Graph& graph) : old_(graph), moves_(Finder(graph).find_all()) {}

  bool has_work() const { return !moves_.empty(); }

  NodeId add(NodeId id, Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    const auto move = moves_.find(id);
    if (move != moves_.end()) {
      node = {Reshape{}, {apply(move->second)}, node.type, node.shape};
    }
    return new_ids_.emplace_back(append(std::move(node)));
  }

 private:
  NodeId apply(const Move& move) {
    std::unordered_map<NodeId, NodeId> moved;
    for (const NodeId id : move.work) {
      Node node = old_[id];
      for (NodeId& operand : node.operands) {
        operand =
            moved.contains(operand) ? moved[operand] : moved[operand] = reordered(operand, move);
      }
      if (node.as<Reduce>() != nullptr) {
        std::get<Reduce>(node.operation).axes = {1};
      }
      node.shape = {rows_of(node), node.shape.back()};
      moved[id] = append(std::move(node));
    }
    return moved.at(move.work.back());
  }

  NodeId reordered(NodeId old_id, const Move& move) {
    Node source = at(new_ids_[old_id]);
    const Shape matrix = {rows_of(source), source.shape.back()};
    if (repeats_one_row(old_, old_[old_id])) {
      for (NodeId& row : source.operands) {
        row = view(Reshape{}, row, {1, at(row).shape.back()});
      }
      source.shape = matrix;
      return append(std::move(source));
    }

    NodeId id = view(Reshape{}, new_ids_[old_id], old_[move.work.back()].shape);
    for (const NodeId each : move.views) {
      Node node = old_[each];
      renumber_operands(node, new_ids_);
      node.operands[0] = id;
      node.type = source.type;
      id = append(std::move(node));
    }
    return view(Reshape{}, id, matrix);
  }

  const Graph& old_;
  const std::unordered_map<NodeId, Move> moves_;
  std::vector<NodeId> new_ids_;
};

}  // namespace

Graph hoist_row_views(Graph graph) {
  Mover mover(graph);
  if (!mover.has_work()) {
    return graph;
  }
  return remove_dead_code(rebuild(graph, [&](NodeId id, Node node, std::vector<Node>& nodes) {
    return mover.add(id, std::move(node), nodes);
  }));
}

}  // namespace braze::graph
