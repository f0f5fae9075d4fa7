#include "compiler/planner.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/format.h"
#include "base/overloaded.h"
#include "compiler/chains.h"
#include "compiler/custom.h"
#include "compiler/in_place.h"
#include "compiler/index_checks.h"
#include "compiler/load_steps.h"
#include "fusion/copies.h"
#include "fusion/precision.h"
#include "graph/ops/custom.h"
#include "graph/shape.h"
#include "schedule/families.h"
#include "schedule/formula/attention.h"

namespace braze::compiler {
namespace {

using graph::NodeId;
using sym::Expr;

class Planner {
 public:
  Planner(const graph::Graph& graph, const fusion::Partition& partition,
          const device::Target& target)
      : builder_(graph, partition, target) {}

  Planned run() && {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (graph_[id].as<graph::Result>() != nullptr) {
        results_read_[graph_[id].operands[0]].push_back(id);
      }
    }

    for (const fusion::Join& join : builder_.partition.joins) {
      for (const fusion::Join::Part& part : join.parts) {
        joins_[part.result] = &join;
      }
    }

    for (const auto& step : builder_.partition.steps) {
      match(
          step,
          [&](fusion::HorizontalFusion horizontal) {
            std::erase_if(horizontal, [&](const auto& group) { return load_steps_.fold(group); });
            add_horizontal_fusion(horizontal);
          },
          [&](NodeId id) {
            if (graph_[id].as<graph::Attention>() != nullptr) {
              add_attention(id);
            } else if (graph_[id].as<graph::Custom>() != nullptr) {
              add_custom(id);
            }
          });
    }
    builder_.finish_kernels();
    std::ranges::move(find_chains(builder_, groups_), std::back_inserter(shortcuts_));

    Planned planned = std::move(builder_.planned);
    insert_shortcuts(planned, std::move(shortcuts_));
    find_replacements(planned.plan);
    return planned;
  }

 private:
  /// One for each of a node's results. Those that nothing reads are temporaries.
  std::vector<plan::BufferId> result_buffers(NodeId id) {
    const std::vector<graph::TensorType>& results = graph_[id].results;
    std::vector<plan::BufferId> buffers(results.size(), -1);
    for (const NodeId read : results_read_.at(id)) {
      buffers[graph_[read].as<graph::Result>()->index] =
          builder_.buffer_of(joins_.contains(read) ? joins_.at(read)->whole : read);
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (buffers[i] < 0) {
        buffers[i] = static_cast<plan::BufferId>(plan_.buffers.size());
        plan_.buffers.push_back(
            {plan::Buffer::Kind::temporary, results[i].type, product(results[i].shape)});
      }
    }
    return buffers;
  }

  void add_step(plan::Step step, const std::vector<NodeId>& results) {
    plan_.steps.push_back(std::move(step));
    auto& buffers = builder_.planned.results.emplace_back();
    for (const NodeId id : results) {
      buffers[id] = builder_.buffer_of(id);
    }
  }

  /// The first of a scatter's two groups leaves it unfinished.
  std::vector<NodeId> results_of(std::span<const schedule::Group> groups) const {
    std::vector<NodeId> results;
    for (const schedule::Group& group : groups) {
      for (const auto& [node, per_element] : group.outputs) {
        if (group.scatters || graph_[node].as<graph::Scatter>() == nullptr) {
          results.push_back(node);
        }
      }
    }
    return results;
  }

  /// A step that runs the groups' formulas over these nodes.
  plan::Step step_for(const std::string& kind, std::span<const schedule::Group> groups,
                      std::span<schedule::Formula> formulas, const std::vector<NodeId>& nodes,
                      const std::function<std::vector<schedule::Variant>()>& make_variants) {
    Renamer renamer = builder_.renamer();
    std::ranges::for_each(formulas,
                          [&](auto& formula) { map_expressions(formula, std::ref(renamer)); });
    plan::IndexChecks checks;
    if (formulas[0].status) {
      checks = index_checks_of(graph_, builder_.partition.stored, groups);
      renamer.add_tag(checks);
    }
    std::ranges::for_each(formulas, [&](auto& formula) { formula.sizes = renamer.sizes; });

    plan::Step step = builder_.step_over(nodes, std::move(renamer.originals));
    step.checks = std::move(checks);
    renamer.sizes.push_back(schedule::dense_flag());
    step.kernel = builder_.kernel_for(kind + join(formulas, "\n"), renamer.sizes,
                                      formulas[0].status.has_value(), make_variants);
    return step;
  }

  void add_horizontal_fusion(const fusion::HorizontalFusion& horizontal) {
    if (horizontal.size() > 1) {
      std::vector<schedule::Formula> formulas;
      std::vector<NodeId> nodes;
      for (const schedule::Group& group : horizontal) {
        schedule::Inlined inlined = builder_.inline_group(group, false, nodes);
        formulas.push_back(std::move(inlined.formula));
        nodes = std::move(inlined.nodes);
      }
      builder_.share_buffers(formulas, nodes);

      plan::Step step = step_for("horizontal fusion\n", horizontal, formulas, nodes, [&] {
        return schedule::joint_variants(formulas, builder_.target);
      });
      step.overwritable = overwritable(formulas);
      if (!plan_.kernels[step.kernel].variants.empty()) {
        shortcuts_.push_back({std::move(step), plan_.steps.size(), horizontal.size()});
      }
    }
    for (const schedule::Group& group : horizontal) {
      groups_.emplace(plan_.steps.size(),
                      Grouped{group, horizontal.size() > 1, &group == &horizontal.back()});
      if (group.anchor) {
        add_anchored_group(group);
      } else {
        add_group(group);
      }
    }
  }

  void add_group(const schedule::Group& group) {
    const schedule::Inlined dense = builder_.inline_group(group, false);
    const std::vector<NodeId>& nodes = dense.nodes;

    const bool has_strides =
        std::ranges::any_of(nodes, [&](NodeId id) { return !builder_.strides_of(id).empty(); });
    std::array formulas = {
        dense.formula, has_strides ? builder_.inline_group(group, true).formula : dense.formula};
    plan::Step step = step_for("group\n", {&group, 1}, formulas, nodes, [&] {
      return schedule::variants(formulas[0], formulas[1], builder_.target);
    });
    step.needed = builder_.has_work(group);
    step.overwritable = overwritable(dense.formula);
    if (group.outputs.size() == 1 && nodes.size() == 2 && !group.scatters) {
      // A scatter starts as a copy of its data, but must not change what it is a copy of.
      const graph::Node& result = graph_[nodes[0]];
      const bool copies = plan_.buffers[step.buffers[0]].kind == plan::Buffer::Kind::temporary
                              ? fusion::is_copy(result)
                              : result.as<graph::Scatter>() != nullptr;
      if (copies && fusion::source_of(graph_, result.operands[0]) == nodes[1]) {
        step.can_share = step.sizes.back();
      }
    }
    add_step(std::move(step), results_of({&group, 1}));
  }

  void add_anchored_group(const schedule::Group& group) {
    schedule::InlinedAnchored inlined =
        inline_anchored(graph_, builder_.precisions, group, builder_.memory_for(group, true));
    schedule::Anchored& anchored = inlined.group;
    const std::vector<std::pair<int, int>> pairs = plan_overwriting(*group.anchor, inlined);

    plan::Step step = builder_.step_over(inlined.nodes, name_sizes(anchored));
    load_steps_.pack(inlined, step);
    step.needed = builder_.has_work(group);
    step.overwritable = pairs;

    std::vector<Expr> sizes = anchored.sizes;
    sizes.push_back(schedule::dense_flag());
    step.kernel = builder_.unfinished_kernel_for(
        to_string(anchored), sizes,
        [anchored, &target = builder_.target] { return schedule::variants(anchored, target); });
    add_step(std::move(step), results_of({&group, 1}));
  }

  /// Gives the group its sizes, and returns their values.
  std::vector<Expr> name_sizes(schedule::Anchored& group) const {
    if (group.is_bare() && !acceptance(group.anchor, group.type, builder_.target).keeps_sizes) {
      return generalise(group);
    }
    Renamer renamer = builder_.renamer();
    map_expressions(group, std::ref(renamer));
    group.sizes = renamer.sizes;
    for (schedule::Anchored::Part* part : group.parts()) {
      part->dense.sizes = part->strided.sizes = renamer.sizes;
    }
    return renamer.originals;
  }

  /// Decides whether the anchor's result may lie where the epilogue's one output will. If it may
  /// not, gives the pairs of buffers that can be one instead.
  std::vector<std::pair<int, int>> plan_overwriting(NodeId anchor,
                                                    schedule::InlinedAnchored& inlined) {
    schedule::Anchored& group = inlined.group;
    if (!group.epilogue) {
      return {};
    }

    bool can_be_in_place = false;
    std::vector<std::pair<int, int>> pairs;
    for (const auto& [written, read] : overwritable(group.epilogue->dense)) {
      const int buffer = group.epilogue->buffers[read];
      if (buffer == schedule::Anchored::passing) {
        can_be_in_place = group.epilogue->dense.writes.size() == 1;
      } else if (!is_read_by(anchor, inlined.nodes[buffer])) {
        pairs.emplace_back(group.epilogue->buffers[written], buffer);
      }
    }

    // A caller may update a tensor in place, as in x += a b. Scratch for a library's result costs
    // less than a copy of the output would. A single row is a bias.
    const auto is_update = [&](const std::pair<int, int>& pair) {
      return plan_.buffers[builder_.buffer_of(inlined.nodes[pair.first])].kind ==
                 plan::Buffer::Kind::output &&
             graph_[inlined.nodes[pair.second]].as<graph::Input>() != nullptr;
    };
    const bool has_rows = result_count(group.anchor) != result_width(group.anchor);
    group.is_in_place = can_be_in_place && !(has_rows && std::ranges::any_of(pairs, is_update));
    return group.is_in_place ? std::vector<std::pair<int, int>>() : pairs;
  }

  /// Whether the memory of `stored` may be read for the operands of the node. A copy may turn out
  /// to be its original.
  bool is_read_by(NodeId id, NodeId stored) const {
    return std::ranges::any_of(graph_[id].operands, [&](NodeId operand) {
      const bool goes_on = !builder_.partition.stored[operand] || fusion::is_copy(graph_[operand]);
      return operand == stored || (goes_on && is_read_by(operand, stored));
    });
  }

  /// Has attention write the parts of joins into their wholes. Returns the nodes that it completes.
  std::vector<NodeId> direct_results(NodeId id, schedule::AttentionGroup& group) {
    std::vector<NodeId> complete;
    for (const NodeId result : results_read_.at(id)) {
      const auto found = joins_.find(result);
      if (found == joins_.end()) {
        complete.push_back(result);
        continue;
      }

      const auto& [whole, parts] = *found->second;
      const graph::HeadMatrix& matrix =
          std::ranges::find(parts, result, &fusion::Join::Part::result)->matrix;
      group.layout.results[matrix.tensor] = matrix;
      group.formula.spans.push_back(product(graph_[whole].shape));
      if (++parts_written_[whole] == parts.size()) {
        complete.push_back(whole);
      }
    }
    return complete;
  }

  void add_attention(NodeId id) {
    const graph::Node& node = graph_[id];
    const graph::Graph& formula = node.as<graph::Attention>()->operation->formula;
    schedule::AttentionGroup group = schedule::inline_attention(
        node, fusion::decide_precisions(formula, std::vector<bool>(formula.nodes.size())));
    const Expr has_rows = less(0, product(node.results[0].shape));
    const std::vector<NodeId> results = direct_results(id, group);

    Renamer renamer = builder_.renamer();
    map_expressions(group, std::ref(renamer));
    plan::Step step{.buffers = result_buffers(id), .needed = has_rows};
    if (group.formula.status) {
      step.checks = index_checks_of(formula);
      renamer.add_tag(step.checks);
    }
    group.formula.sizes = renamer.sizes;
    step.sizes = renamer.originals;
    for (const NodeId operand : node.operands) {
      step.buffers.push_back(builder_.buffer_of(operand));
    }
    step.kernel =
        builder_.kernel_for(to_string(group), renamer.sizes, group.formula.status.has_value(),
                            [&] { return schedule::variants(group, builder_.target); });
    add_step(std::move(step), results);
  }

  void add_custom(NodeId id) {
    const graph::Custom& call = *graph_[id].as<graph::Custom>();
    plan::Step step{.sizes = call.sizes, .needed = 0};
    for (const NodeId operand : graph_[id].operands) {
      step.buffers.push_back(builder_.buffer_of(operand));
    }
    for (const plan::BufferId output : result_buffers(id)) {
      step.buffers.push_back(output);
      step.needed = sym::any_of({step.needed, less(0, plan_.buffers[output].count)});
    }

    HandWritten written = hand_written(call, builder_.target);
    step.kernel = builder_.kernel_for(call.operation->text, written.sizes, false, [] {
      return std::vector<schedule::Variant>{{"hand-written", 1}};
    });
    builder_.planned.hand_written.emplace(step.kernel, std::move(written.code));
    std::ranges::copy(written.requirements, std::back_inserter(plan_.requirements));
    add_step(std::move(step), results_read_.at(id));
  }

  PlanBuilder builder_;
  const graph::Graph& graph_ = builder_.graph;
  plan::Plan& plan_ = builder_.planned.plan;
  LoadSteps load_steps_{builder_};

  /// The Result nodes of each node that has results.
  std::unordered_map<NodeId, std::vector<NodeId>> results_read_;
  /// By each part's result; and by the whole, how many of those have a step so far.
  std::unordered_map<NodeId, const fusion::Join*> joins_;
  std::unordered_map<NodeId, std::size_t> parts_written_;
  /// By their steps.
  std::map<std::size_t, Grouped> groups_;
  std::vector<Shortcut> shortcuts_;
};

}  // namespace

Planned make_plan(const graph::Graph& graph, const fusion::Partition& partition,
                  const device::Target& target) {
  return Planner(graph, partition, target).run();
}

}  // namespace braze::compiler
