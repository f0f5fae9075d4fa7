#include <algorithm>
#include <unordered_map>

#include "graph/packing.h"
#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"

namespace braze::graph {
namespace {

bool has_weights_across_k(const Node& node, const std::vector<Node>& nodes) {
  const auto* matmul = node.as<Matmul>();
  if (matmul == nullptr || matmul->b_transposed || node.shape.size() != 2) {
    return false;
  }
  const Node& weights = nodes[node.operands[1]];
  return weights.as<Constant>() != nullptr && weights.type != node.type;
}

Node transposed(const Node& bytes) {
  const std::int64_t k = bytes.shape[0].value();
  const std::int64_t n = bytes.shape[1].value();
  const StoredMatrix columns{bytes.as<Constant>()->data, 8, n, k, 1, n};
  return {Constant{pack_rows(columns, k, 8)}, {}, bytes.type, {n, k}};
}

}  // namespace

Graph make_weights_k_major(Graph graph) {
  const auto has_work = [&](const Node& node) { return has_weights_across_k(node, graph.nodes); };
  if (std::ranges::none_of(graph.nodes, has_work)) {
    return graph;
  }

  std::unordered_map<NodeId, NodeId> transposes;
  const auto rewrite = [&](NodeId /*id*/, Node node, std::vector<Node>& nodes) {
    if (has_weights_across_k(node, nodes)) {
      const auto [transpose, is_new] = transposes.try_emplace(node.operands[1], nodes.size());
      if (is_new) {
        nodes.push_back(transposed(nodes[node.operands[1]]));
      }
      node.operands[1] = transpose->second;
      std::get<Matmul>(node.operation).b_transposed = true;
    }
    nodes.push_back(std::move(node));
    return static_cast<NodeId>(nodes.size()) - 1;
  };
  return remove_dead_code(rebuild(std::move(graph), rewrite));
}

}  // namespace braze::graph
