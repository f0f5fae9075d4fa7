// The pipeline, from a graph to a plan.
#include "compiler/compile.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/log.h"
#include "base/private_copy.h"
#include "compiler/custom.h"
#include "compiler/lower.h"
#include "compiler/planner.h"
#include "fusion/anchors.h"
#include "fusion/copies.h"
#include "fusion/horizontal_fusion.h"
#include "graph/text/text.h"
#include "schedule/families.h"

namespace braze::compiler {
namespace {

/// On a GPU, the launches that a second stage of a reduction adds take as long as reading so many.
constexpr std::int64_t least_staged_elements = 1 << 22;

/// The types of a kind that the target's matrix instructions take.
std::vector<DType> tensor_core_types(const device::Target& target, bool (*is_of_kind)(DType)) {
  std::vector<DType> types;
  for (const device::MatrixInstruction& instruction : target.matrix_instructions) {
    if (is_of_kind(instruction.operands)) {
      types.push_back(instruction.operands);
    }
  }
  return types;
}

/// Makes the anchors that suit the target's schedules best.
graph::Graph form_anchors(graph::Graph graph, const device::Target& target,
                          const graph::Evaluator& evaluate) {
  // A CPU's own schedule for phases is better, unless the filters leave most of a vector idle.
  constexpr std::int64_t few_filters = 4;
  graph = graph::split_phases(std::move(graph), target.is_cpu() ? few_filters : INT64_MAX);
  const std::vector<DType> tiled =
      tensor_core_types(target, [](DType type) { return size_of(type) <= 2; });
  graph = graph::fold_convolutions(graph::unfold_thin_convolutions(std::move(graph), tiled));
  graph = graph::gate_weights(std::move(graph), tensor_core_types(target, is_half));

  if (std::ranges::none_of(graph.nodes, &graph::Node::is_anchor)) {
    return graph;
  }

  if (const std::vector<DType> merged = schedule::merged_matmul_types(target); !merged.empty()) {
    graph = graph::merge_matmuls(graph, merged);
  }
  graph = graph::find_attention(std::move(graph), schedule::largest_attention_head(target));
  graph = graph::reduce_row_picks(std::move(graph), [&](const graph::Graph& all, graph::NodeId id) {
    return acceptance(*schedule::anchor_of(all, id), all[id].type, target).consumers;
  });
  return graph::simplify(std::move(graph), evaluate);
}

/// The partition's, but for probabilities that are stored because attention is not one step.
std::vector<std::string_view> reasons_for(const graph::Graph& graph,
                                          const fusion::Partition& partition,
                                          const device::Target& target) {
  std::vector<std::string_view> reasons = partition.reasons;
  for (const auto& [matmul, why] :
       unfused_attention(graph, schedule::largest_attention_head(target))) {
    reasons[fusion::source_of(graph, graph[matmul].operands[0])] = why;
  }
  return reasons;
}

bool has_mapped_weights(const graph::Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const graph::Node& node) {
    return node.as<graph::Constant>() != nullptr && is_mapped(node.as<graph::Constant>()->data);
  });
}

/// A plan keeps the weights that passes have rewritten, beside their packed or uploaded copies.
/// Moving those that have another owner would free nothing.
void move_rewritten_weights_to_disk(graph::Graph& graph) {
  std::vector<SharedBytes*> weights;
  for (graph::Node& node : graph.nodes) {
    if (auto* constant = std::get_if<graph::Constant>(&node.operation);
        constant != nullptr && !is_mapped(constant->data) &&
        constant->data.owner.use_count() == 1) {
      weights.push_back(&constant->data);
    }
  }
  move_to_disk(weights);
}

}  // namespace

plan::Compiled compile(graph::Graph graph, const graph::Sample* sample,
                       const device::Target& target, const graph::Evaluator& evaluate,
                       const Memo& memo, Trace* trace) {
  const bool is_from_file = has_mapped_weights(graph);
  graph = graph::specialize(expand_unserved(std::move(graph), target), sample);
  graph = form_quantized_contractions(std::move(graph), [&](DType weights, DType given) {
    return schedule::integer_operand_type(weights, given, target);
  });
  graph = graph::carry_layouts(graph::form_windows(std::move(graph)), target.is_cpu());
  graph = graph::simplify(std::move(graph), evaluate);
  graph = graph::hoist_row_views(form_anchors(std::move(graph), target, evaluate));
  graph = graph::unroll_short_reductions(std::move(graph));
  graph = graph::stage_reductions(std::move(graph), target.is_cpu() ? 0 : least_staged_elements);
  if (!tensor_core_types(target, is_byte).empty()) {
    graph = graph::make_weights_k_major(std::move(graph));
  }
  graph = graph::align_matmuls(std::move(graph), tensor_core_types(target, is_half));
  if (is_from_file) {
    move_rewritten_weights_to_disk(graph);
  }
  if (dumping()) {
    dump_stage("graph", "braze", to_text(graph, /*max_elements=*/16));
  }

  graph = fusion::insert_copies(std::move(graph));
  fusion::Partition partition = fusion::partition(graph, target);
  partition = fusion::fuse_horizontally(graph, std::move(partition));
  partition = fusion::fuse_with_anchors(graph, std::move(partition), target);
  partition = fusion::start_with_state_copies(graph, std::move(partition));

  Planned planned = make_plan(graph, partition, target);
  if (trace != nullptr) {
    std::vector<std::string_view> reasons = reasons_for(graph, partition, target);
    *trace = {std::move(graph), std::move(reasons), std::move(planned.results)};
  }
  return {std::move(planned.plan),
          [variants = std::move(planned.variants), written = std::move(planned.hand_written),
           target, memo](int kernel, int variant) {
            return written.contains(kernel) ? written.at(kernel)
                                            : code_of(variants[kernel][variant], target, memo);
          }};
}

plan::Signature signature_of(const graph::Graph& graph) {
  plan::Signature inputs;
  for (const graph::InputPort& port : graph.inputs) {
    inputs.push_back({port.name, graph[port.node].type, port.shape, port.values, port.updated_by});
  }
  return inputs;
}

}  // namespace braze::compiler
