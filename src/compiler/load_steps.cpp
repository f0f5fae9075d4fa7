#include "compiler/load_steps.h"

#include <algorithm>
#include <utility>

#include "schedule/families.h"

namespace braze::compiler {
namespace {

using graph::NodeId;

/// A folded constant stays for as long as its program. This allows a cast from 16 bits to 32, and
/// keeps quantised weights small.
constexpr int most_folding_growth = 2;
/// A result of this size may be kept whatever it is made from, as a table of position biases is.
constexpr std::int64_t small_result_bytes = 1 << 20;
/// Of load steps that wait for each other. Loading follows them by recursion.
constexpr int longest_chain = 64;

}  // namespace

LoadSteps::LoadSteps(PlanBuilder& builder) : builder_(builder) {
  for (const graph::Node& node : graph_.nodes) {
    foldable_.push_back(
        node.as<graph::Input>() == nullptr && node.as<graph::Scatter>() == nullptr &&
        node.results.empty() &&
        std::ranges::all_of(node.operands, [&](NodeId id) { return foldable_[id]; }));
  }
}

bool LoadSteps::is_constant(NodeId id) {
  return plan_.buffers[builder_.buffer_of(id)].kind == plan::Buffer::Kind::constant;
}

bool LoadSteps::fold(const schedule::Group& group) {
  const NodeId result = group.outputs[0].node;
  if (group.outputs.size() > 1 || builder_.has_buffer(result) || !foldable_[result]) {
    return false;
  }

  Renamer renamer = builder_.renamer();
  if (group.anchor) {
    auto [anchored, nodes] =
        inline_anchored(graph_, builder_.precisions, group, builder_.memory_for(group, false));
    map_expressions(anchored, std::ref(renamer));
    return renamer.sizes.empty() && fold(nodes, to_string(anchored), [&, &own = anchored] {
             return schedule::variants(own, builder_.target);
           });
  }
  auto [formula, nodes] = builder_.inline_group(group, false);
  map_expressions(formula, std::ref(renamer));
  return renamer.sizes.empty() && !formula.status &&
         fold(nodes, to_string(formula),
              [&, &own = formula] { return schedule::variants(own, own, builder_.target); });
}

bool LoadSteps::fold(std::span<const NodeId> nodes, const std::string& work,
                     const std::function<std::vector<schedule::Variant>()>& make_variants) {
  const auto bytes_of = [&](NodeId id) {
    return product(graph_[id].shape).value() * static_cast<std::int64_t>(size_of(graph_[id].type));
  };
  std::vector<plan::BufferId> operands;
  std::int64_t read = 0;
  int depth = 1;
  for (const NodeId id : nodes.subspan(1)) {
    if (!is_constant(id)) {
      return false;
    }
    operands.push_back(builder_.buffer_of(id));
    read += bytes_of(id);
    depth = std::max(depth, depths_[id] + 1);
  }
  if (read == 0 || depth > longest_chain ||
      bytes_of(nodes[0]) > std::max(most_folding_growth * read, small_result_bytes)) {
    return false;
  }

  const std::string description = "folding\n" + work;
  const int kernel = builder_.kernel_for(description, {}, false,
                                         [&] { return std::vector{make_variants().back()}; });
  plan_.load_steps.push_back({plan::LoadStep::Launch{kernel, description},
                              builder_.add_buffer(nodes[0], plan::Buffer::Kind::constant),
                              std::move(operands)});
  depths_[nodes[0]] = depth;
  return true;
}

void LoadSteps::pack(schedule::InlinedAnchored& inlined, plan::Step& step) {
  schedule::Anchored& group = inlined.group;
  group.is_packed = true;
  const std::vector<schedule::Packing> wanted = packings(group, builder_.target);
  const auto is_known = [&](const schedule::Packing& packing) {
    return is_constant(inlined.nodes[packing.buffer]) && packing.count.constant();
  };
  group.is_packed = !wanted.empty() && std::ranges::all_of(wanted, is_known);
  if (!group.is_packed) {
    return;
  }

  for (const schedule::Packing& packing : wanted) {
    const int kernel = builder_.kernel_for(packing.description + "\n", {}, false, [&] {
      return std::vector<schedule::Variant>{{"packing", 1, packing.build}};
    });
    if (packing.keeps_original) {
      group.buffers.push_back(group.buffers[packing.buffer]);
      step.buffers.push_back(step.buffers[packing.buffer]);
    }
    const auto packed = static_cast<plan::BufferId>(plan_.buffers.size());
    plan_.buffers.push_back({plan::Buffer::Kind::constant, packing.type, packing.count});
    plan_.load_steps.push_back({plan::LoadStep::Launch{kernel, packing.description},
                                packed,
                                {std::exchange(step.buffers[packing.buffer], packed)}});
  }
}

}  // namespace braze::compiler
