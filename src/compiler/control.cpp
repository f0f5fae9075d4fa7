#include "compiler/control.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/format.h"
#include "base/log.h"
#include "base/overloaded.h"
#include "compiler/compile.h"
#include "fusion/partition.h"
#include "graph/control_flow.h"
#include "graph/symbols.h"
#include "graph/text/text.h"
#include "symbolic/facts.h"

namespace braze::compiler {
namespace {

using graph::NodeId;
using plan::ControlStep;
using sym::Expr;

plan::RoutinePointer routine_of(const graph::RegionPointer& region,
                                const BlockCompiler& compile_block) {
  plan::Routine routine{.inputs = signature_of(region->graph), .origin = region};
  routine.plan = [=](const graph::Sample* sample) -> std::optional<plan::Compiled> {
    if (sample == nullptr && !region->has_likely_case()) {
      return std::nullopt;
    }
    const bool is_unlikely = sample != nullptr && region->is_open() && !region->serves(*sample);
    return compile_nested(is_unlikely ? region->graph_for(*sample) : region->graph, sample,
                          compile_block);
  };
  if (region->is_open()) {
    routine.with_ranks = [=](const plan::Ranks& ranks) {
      return routine_of(region->region_for(ranks), compile_block);
    };
  }
  return std::make_shared<const plan::Routine>(std::move(routine));
}

std::vector<plan::TensorType> planned(const std::vector<graph::TensorType>& types) {
  std::vector<plan::TensorType> result;
  result.reserve(types.size());
  for (const auto& [type, shape] : types) {
    result.push_back({type, shape});
  }
  return result;
}

decltype(ControlStep::action) action_of(const graph::Node& node) {
  using Action = decltype(ControlStep::action);
  return match(
      node.operation, [](const graph::ReadSizes&) -> Action { return ControlStep::ReadSizes(); },
      [](const graph::NewSeed& seed) -> Action { return ControlStep::NewSeed{seed.origin}; },
      [](const graph::If& branch) -> Action { return ControlStep::If{branch.condition}; },
      [](const graph::Loop& loop) -> Action {
        return ControlStep::Loop{loop.steps,   loop.carried,        loop.scanned,
                                 loop.counter, loop.is_conditional, planned(loop.empty),
                                 loop.joined};
      },
      [](const auto&) -> Action { return ControlStep::Call(); });
}

/// Nodes stay on their side of each control node, or move later: one may rest on a requirement that
/// can only be checked there. What needs no data is made again in each block that wants it.
class Splitter {
 public:
  Splitter(const graph::Graph& graph, const BlockCompiler& compile_block)
      : graph_(graph),
        compile_block_(compile_block),
        facts_(all_of(graph.guards)),
        homes_(graph.nodes.size(), nowhere),
        needs_data_(graph.nodes.size()) {}

  plan::Compiled run(const graph::Sample* sample) && {
    note_conditions();
    for (const graph::InputPort& port : graph_.inputs) {
      slot_of(port.node);
      name(port.node, port.name);
    }
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      place(id);
    }
    std::ranges::for_each(graph_.outputs, [&](const auto& port) { add_output(port); });
    close_block();

    // A block learns from later ones what they want of it.
    for (std::size_t block = blocks_.size(); block-- > 0;) {
      fill_in(static_cast<int>(block));
    }
    std::erase_if(control_.steps, [](const ControlStep& step) {
      return step.results.empty() && step.defines.empty();
    });

    if (sample != nullptr) {
      control_.sample.emplace(sample->begin(), sample->end());
    }
    return {{.inputs = signature_of(graph_),
             .guards = graph_.guards,
             .requirements = std::move(requirements_[-1]),
             .control = std::move(control_)},
            nullptr,
            std::move(routines_)};
  }

 private:
  /// In place of a block: for an input or a result of control flow, and for a node that has no
  /// home until something wants it in memory.
  static constexpr int in_slot = -1;
  static constexpr int nowhere = -2;

  struct Block {
    std::size_t step = 0;
    std::set<NodeId> outputs = {};
  };

  struct Condition {
    Expr condition;
    bool is_guard;
    std::vector<Expr> symbols;
  };

  int open_block() const { return static_cast<int>(blocks_.size()) - 1; }

  void note_conditions() {
    for (const Expr& guard : graph_.guards) {
      conditions_.push_back({guard, true, symbols_of(guard)});
    }
    for (const sym::Requirement& requirement : graph_.requirements) {
      conditions_.push_back({requirement.condition, false, symbols_of(requirement.condition)});
    }
  }

  plan::Slot slot_of(NodeId id) {
    const auto [entry, is_new] = slots_.try_emplace(id, control_.slot_count);
    control_.slot_count += is_new ? 1 : 0;
    return entry->second;
  }

  /// The first that it is given, made unique.
  const std::string& name(NodeId id, std::string wanted) {
    if (!names_.contains(id)) {
      while (!taken_names_.insert(wanted).second) {
        wanted += "_";
      }
      names_.emplace(id, std::move(wanted));
    }
    return names_.at(id);
  }

  const std::string& name_of(NodeId id) { return name(id, format("v{}", id)); }

  void place(NodeId id) {
    const graph::Node& node = graph_[id];
    if (node.control_flow() != nullptr) {
      return add_step(id);
    }
    if (node.as<graph::Input>() != nullptr ||
        graph_[producer_of(graph_, id)].control_flow() != nullptr) {
      homes_[id] = in_slot;
      needs_data_[id] = true;
      if (const auto* result = node.as<graph::Result>()) {
        slots_[id] = result_slots_.at(node.operands[0]) + result->index;
      }
      return;
    }

    needs_data_[id] = !node.results.empty() ||
                      std::ranges::any_of(node.operands, [&](NodeId x) { return needs_data_[x]; });
    if (node.as<graph::Reshape>() != nullptr) {
      homes_[id] = homes_[node.operands[0]] == open_block() ? open_block() : nowhere;
    } else if (needs_data_[id]) {
      homes_[id] = open_block();
    }
  }

  /// From before the reshapes that only give its sizes other names.
  NodeId unrenamed(NodeId id) const {
    const auto is_equal = [&](const Expr& a, const Expr& b) { return facts_.proves(equal(a, b)); };
    while (graph_[id].as<graph::Reshape>() != nullptr &&
           std::ranges::equal(graph_[id].shape, graph_[graph_[id].operands[0]].shape, is_equal)) {
      id = graph_[id].operands[0];
    }
    return id;
  }

  /// The node will be there once the open block has run.
  plan::Slot store(NodeId id) {
    homes_[id] = homes_[id] == nowhere ? open_block() : homes_[id];
    if (homes_[id] != in_slot) {
      blocks_[homes_[id]].outputs.insert(id);
    }
    return slot_of(id);
  }

  void close_block() {
    blocks_.back().step = control_.steps.size();
    control_.steps.push_back({ControlStep::Call()});
    blocks_.emplace_back();
  }

  void add_step(NodeId id) {
    const graph::Node& node = graph_[id];
    const graph::ControlFlow& flow = *node.control_flow();
    const bool reads = node.as<graph::ReadSizes>() != nullptr;

    ControlStep step{.action = action_of(node), .context = flow.context};
    bool follows_block = !flow.regions.empty();
    for (NodeId operand : node.operands) {
      operand = reads ? fusion::source_of(graph_, operand) : unrenamed(operand);
      step.operands.push_back(store(operand));
      follows_block |= homes_[operand] == open_block();
    }
    if (follows_block) {
      close_block();
    }

    result_slots_[id] = static_cast<plan::Slot>(control_.slot_count);
    while (step.results.size() < node.results.size()) {
      step.results.push_back(static_cast<plan::Slot>(control_.slot_count++));
    }
    for (const graph::RegionPointer& region : flow.regions) {
      step.routines.push_back(add_routine(region));
    }
    if (!is_open(node)) {
      step.defines = flow.defines;
      step.types = planned(node.results);
    }
    step.requirements = std::move(requirements_[id]);
    control_.steps.push_back(std::move(step));
  }

  int add_routine(const graph::RegionPointer& region) {
    routines_.push_back(routine_of(region, compile_block_));
    return static_cast<int>(routines_.size()) - 1;
  }

  void add_output(const graph::OutputPort& port) {
    control_.lengths.push_back(port.length);
    NodeId id = unrenamed(port.node);
    if (graph_[id].as<graph::Input>() != nullptr) {
      // The last block copies it.
      const auto slot = static_cast<plan::Slot>(control_.slot_count++);
      copies_.push_back({id, slot, port.name});
      control_.outputs.push_back(slot);
      return;
    }
    name(id, port.name);
    control_.outputs.push_back(store(id));
  }

  bool is_made_in(NodeId id, int block) const {
    return homes_[id] == block || !needs_data_[id] || graph_[id].as<graph::Reshape>() != nullptr;
  }

  void fill_in(int block) {
    std::vector<NodeId> pending(blocks_[block].outputs.begin(), blocks_[block].outputs.end());
    const bool is_last = block == open_block() - 1;
    for (std::size_t i = 0; is_last && i < copies_.size(); ++i) {
      pending.push_back(copies_[i].node);
    }
    if (pending.empty()) {
      return;
    }

    std::set<NodeId> members;
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (members.insert(id).second && is_made_in(id, block)) {
        pending.insert(pending.end(), graph_[id].operands.begin(), graph_[id].operands.end());
      }
    }

    ControlStep& step = control_.steps[blocks_[block].step];
    graph::Graph part;
    std::unordered_map<NodeId, NodeId> ids;
    for (const NodeId id : members) {
      ids[id] = static_cast<NodeId>(part.nodes.size());
      graph::Node& node = part.nodes.emplace_back(graph_[id]);
      if (is_made_in(id, block)) {
        std::ranges::for_each(node.operands, [&](NodeId& operand) { operand = ids.at(operand); });
      } else {
        node = {graph::Input{}, {}, node.type, node.shape};
        part.inputs.push_back({name_of(id), ids[id], node.shape, {}});
        step.operands.push_back(store(id));
      }
    }

    std::unordered_set<std::string> output_names;
    const auto give = [&](std::string name, NodeId id, plan::Slot slot) {
      while (!output_names.insert(name).second) {
        name += "_";
      }
      part.outputs.push_back({std::move(name), ids.at(id)});
      step.results.push_back(slot);
    };
    for (const NodeId id : blocks_[block].outputs) {
      give(name_of(id), id, slot_of(id));
    }
    for (std::size_t i = 0; is_last && i < copies_.size(); ++i) {
      give(copies_[i].name, copies_[i].node, copies_[i].slot);
    }
    step.routines = {add_routine(as_region(std::move(part)))};
  }

  /// With all that is known of its symbols. That has been checked by the time it runs.
  graph::RegionPointer as_region(graph::Graph part) const {
    graph::Symbols symbols;
    std::ranges::for_each(part.nodes, [&](const graph::Node& node) { symbols.add(node); });
    for (const auto& [condition, is_guard, mentioned] : conditions_) {
      if (!std::ranges::all_of(mentioned, [&](const Expr& x) { return symbols.contains(x); })) {
        continue;
      }
      if (is_guard) {
        part.guards.push_back(condition);
      } else {
        part.requirements.push_back({condition, format("the sizes must meet {}", condition), {}});
      }
    }
    return std::make_shared<const graph::Region>(
        graph::Region{with_sizes_input(std::move(part), symbols.in_order())});
  }

  const graph::Graph& graph_;
  const BlockCompiler& compile_block_;
  const sym::Facts facts_;
  std::map<NodeId, std::vector<sym::Requirement>> requirements_ = requirements_by_node(graph_);
  std::vector<Condition> conditions_;

  /// For each node.
  std::vector<int> homes_;
  std::vector<bool> needs_data_;
  std::unordered_map<NodeId, plan::Slot> slots_;
  /// For a control node, the first of its results'.
  std::unordered_map<NodeId, plan::Slot> result_slots_;
  std::unordered_map<NodeId, std::string> names_;
  std::unordered_set<std::string> taken_names_ = {graph::sizes_input_name};

  /// Outputs that are inputs.
  struct Copy {
    NodeId node;
    plan::Slot slot;
    std::string name;
  };
  std::vector<Copy> copies_;

  /// The last is open.
  std::vector<Block> blocks_{1};
  plan::Control control_;
  std::vector<plan::RoutinePointer> routines_;
};

}  // namespace

plan::Compiled compile_nested(graph::Graph graph, const graph::Sample* sample,
                              const BlockCompiler& compile_block) {
  if (!has_control_flow(graph)) {
    return compile_block(std::move(graph), sample);
  }
  if (dumping()) {
    dump_stage("control", "braze", to_text(graph, /*max_elements=*/16));
  }
  return Splitter(graph, compile_block).run(sample);
}

}  // namespace braze::compiler
