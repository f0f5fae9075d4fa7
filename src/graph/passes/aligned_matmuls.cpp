// Tensor maps load only matrices whose lines are whole runs of 16 bytes, and the libraries are two
// or three times slower with others. A vocabulary or a count of patches is often no such multiple.
#include <algorithm>
#include <array>
#include <unordered_map>

#include "graph/passes/rebuild.h"
#include "graph/passes/rewrites.h"

namespace braze::graph {
namespace {

constexpr int run_bytes = 16;

/// With fewer columns, the matmul is little more than reading its first operand, as a copy does.
constexpr int least_columns = 128;

class Aligner : Appender {
 public:
  explicit Aligner(std::span<const DType> types) : types_(types) {}

  NodeId add(Node node, std::vector<Node>& nodes) {
    nodes_ = &nodes;
    if (const auto* matmul = node.as<Matmul>();
        matmul != nullptr && !matmul->a_transposed && node.shape.size() == 2 &&
        std::ranges::count(types_, node.type) != 0 &&
        at(node.operands[1]).as<Constant>() != nullptr && node.shape[1].value() >= least_columns) {
      align(node);
    }
    return append(std::move(node));
  }

 private:
  void align(Node& node) {
    auto& matmul = std::get<Matmul>(node.operation);
    const int run = run_bytes / static_cast<int>(size_of(node.type));
    const sym::Expr k = at(node.operands[1]).shape[matmul.b_transposed ? 1 : 0];
    const sym::Expr missing = -k % run;
    const bool transposes = !matmul.b_transposed && node.shape[1] % run != 0;
    if (!transposes && missing == 0) {
      return;
    }

    const auto [weights, is_new] = aligned_[matmul.b_transposed].try_emplace(node.operands[1]);
    matmul.b_transposed |= transposes;
    if (is_new) {
      weights->second =
          with_zeros(transposes ? transposed(node.operands[1], {1, 0}) : node.operands[1],
                     matmul.b_transposed ? 1 : 0, 0, missing);
    }
    node.operands = {with_zeros(node.operands[0], 1, 0, missing), weights->second};
  }

  std::span<const DType> types_;
  /// By whether a matmul had them transposed, and by their originals.
  std::array<std::unordered_map<NodeId, NodeId>, 2> aligned_;
};

}  // namespace

Graph align_matmuls(Graph graph, std::span<const DType> types) {
  if (types.empty() || std::ranges::none_of(graph.nodes, &Node::as<Matmul>)) {
    return graph;
  }
  Aligner aligner(types);
  return rebuild(std::move(graph), [&](NodeId, Node node, std::vector<Node>& nodes) {
    return aligner.add(std::move(node), nodes);
  });
}

}  // namespace braze::graph
