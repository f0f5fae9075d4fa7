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

}  // namespace

LoadSteps::LoadSteps(PlanBuilder& builder) : builder_(builder) {
  const auto is_known = [&](NodeId id) {
    return builder_.partition.stored[id] ? graph_[id].as<graph::Constant>() != nullptr
                                         : foldable_[id];
  };
  for (const graph::Node& node : graph_.nodes) {
    foldable_.push_back(!fusion::is_barrier(node) && node.as<graph::Scatter>() == nullptr &&
                        std::ranges::all_of(node.operands, is_known));
  }
}

bool LoadSteps::fold(const schedule::Group& group) {
  const NodeId result = group.outputs[0].node;
  if (group.outputs.size() > 1 || builder_.has_buffer(result) || !foldable_[result]) {
    return false;
  }
  auto [formula, nodes] = builder_.inline_group(group, false);
  Renamer renamer = builder_.renamer();
  map_expressions(formula, std::ref(renamer));
  if (formula.status || !renamer.sizes.empty()) {
    return false;
  }

  const auto bytes_of = [&](NodeId id) {
    return product(graph_[id].shape).value() * static_cast<std::int64_t>(size_of(graph_[id].type));
  };
  std::int64_t read = 0;
  std::ranges::for_each(nodes.begin() + 1, nodes.end(), [&](NodeId id) { read += bytes_of(id); });
  if (read == 0 || bytes_of(result) > most_folding_growth * read) {
    return false;
  }
  const schedule::Variant general = schedule::variants(formula, formula, builder_.target).back();
  if (const schedule::Kernels built = general.build();
      built.kernels.size() > 1 || !built.scratch.empty()) {
    return false;
  }

  const std::string description = "folding\n" + to_string(formula);
  const int kernel =
      builder_.kernel_for(description, {}, false, [&] { return std::vector{general}; });
  plan::LoadStep step{plan::LoadStep::Launch{kernel, description},
                      builder_.add_buffer(result, plan::Buffer::Kind::constant),
                      {}};
  std::transform(nodes.begin() + 1, nodes.end(), std::back_inserter(step.operands),
                 [&](NodeId id) { return builder_.buffer_of(id); });
  plan_.load_steps.push_back(std::move(step));
  return true;
}

void LoadSteps::pack(schedule::InlinedAnchored& inlined, plan::Step& step) {
  schedule::Anchored& group = inlined.group;
  group.is_packed = true;
  const std::vector<schedule::Packing> wanted = packings(group, builder_.target);
  const auto is_constant = [&](const schedule::Packing& packing) {
    return graph_[inlined.nodes[packing.buffer]].as<graph::Constant>() != nullptr &&
           packing.count.constant();
  };
  group.is_packed = !wanted.empty() && std::ranges::all_of(wanted, is_constant);
  if (!group.is_packed) {
    return;
  }

  for (const schedule::Packing& packing : wanted) {
    const int kernel = builder_.kernel_for(packing.description + "\n", {}, false, [&] {
      return std::vector<schedule::Variant>{{"packing", 1, packing.build}};
    });
    const auto packed = static_cast<plan::BufferId>(plan_.buffers.size());
    plan_.buffers.push_back({plan::Buffer::Kind::constant, packing.type, packing.count});
    plan_.load_steps.push_back({plan::LoadStep::Launch{kernel, packing.description},
                                packed,
                                {std::exchange(step.buffers[packing.buffer], packed)}});
  }
}

}  // namespace braze::compiler
