#include "fusion/free_sums.h"

#include "fusion/partition.h"
#include "graph/bias.h"
#include "graph/passes/rebuild.h"
#include "schedule/families.h"

namespace braze::fusion {
namespace {

using graph::NodeId;
using Users = std::vector<std::optional<NodeId>>;

/// Whether it would be in memory anyway, as what skips a block is: the block reads it too.
bool is_residual(const graph::Graph& graph, const Users& users, NodeId id) {
  const NodeId source = source_of(graph, id);
  return graph[source].as<graph::Input>() != nullptr ||
         (graph[source].as<graph::Pointwise>() != nullptr && !(users[id] && users[source]));
}

}  // namespace

std::unordered_map<NodeId, FreeSum> find_free_sums(const graph::Graph& graph,
                                                   const device::Target& target) {
  std::unordered_map<NodeId, FreeSum> sums;
  Users users;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (graph[id].as<graph::Matmul>() == nullptr) {
      continue;
    }
    if (users.empty()) {
      users = sole_users(graph);
    }

    const schedule::Acceptance accepted =
        acceptance(*schedule::anchor_of(graph, id), graph[id].type, target);
    FreeSum sum{id};
    NodeId root = id;
    if (const auto bias = accepted.bias ? find_bias(graph, users, id) : std::nullopt) {
      root = bias->sum;
      sum.bias = graph[root].operands[1 - bias->matmul_side];
    }
    if (const auto next = accepted.residual ? find_addition(graph, users, root) : std::nullopt) {
      const NodeId addend = graph[next->sum].operands[1 - next->side];
      if (is_residual(graph, users, addend)) {
        root = next->sum;
        sum.residual = addend;
      }
    }
    if (root != id) {
      sums.emplace(root, sum);
    }
  }
  return sums;
}

}  // namespace braze::fusion
