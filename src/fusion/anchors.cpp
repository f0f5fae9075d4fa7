#include "fusion/anchors.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "base/overloaded.h"
#include "fusion/copies.h"
#include "fusion/strips.h"
#include "schedule/families.h"

namespace braze::fusion {
namespace {

using graph::NodeId;
using schedule::Acceptance;
using schedule::Group;
using Steps = decltype(Partition::steps);

/// An operand's element is computed once for each tile that reads it. This covers a cast, a scale
/// and a cast back.
constexpr int max_operand_operations = 3;

/// More would be another branch of the graph, and not what a consumer needs beside the result.
constexpr int max_steps_between = 3;
/// A layer's two gradients, the copies of their operands, and what is left of the layer before.
constexpr int max_steps_overtaken = 8;

/// What a group computes from what is in memory.
struct Contents {
  std::set<NodeId> computed;
  std::set<NodeId> reads;
  /// Those of the reads that a view rearranges on their way.
  std::set<NodeId> rearranged;
};

/// Whether a run of the node's last axis is a run of its operands' too, and as quick to compute.
bool suits_a_load(const graph::Node& node) {
  if (const auto* transpose = node.as<graph::Transpose>()) {
    // A copy of an input is skipped if that is dense, and otherwise beats loads with strides.
    return !is_copy(node) && transpose->permutation.back() + 1 == std::ssize(node.shape);
  }
  if (const auto* slice = node.as<graph::Slice>()) {
    return slice->steps.back() == 1;
  }
  if (node.as<graph::Pointwise>() != nullptr) {
    return node.scalar_op() == ScalarOp::cast || node.scalar_op() == ScalarOp::mul;
  }
  return node.as<graph::Reshape>() != nullptr || node.as<graph::Broadcast>() != nullptr ||
         node.as<graph::Fill>() != nullptr;
}

bool suits_an_epilogue(const graph::Node& node) {
  return node.as<graph::Gather>() == nullptr && node.as<graph::GatherElements>() == nullptr &&
         node.as<graph::Reduce>() == nullptr && node.as<graph::Scan>() == nullptr &&
         node.as<graph::Scatter>() == nullptr && !node.is_selection();
}

bool writes(const Group& group, NodeId id) {
  return std::ranges::count(group.outputs, id, &Group::Output::node) != 0;
}

class AnchorFuser {
 public:
  AnchorFuser(const graph::Graph& graph, Partition& partition, const device::Target& target)
      : graph_(graph),
        partition_(partition),
        target_(target),
        readers_(graph.nodes.size()),
        writers_(graph.nodes.size()) {}

  void run() && {
    for (const graph::OutputPort& port : graph_.outputs) {
      ++readers_[source_of(graph_, port.node)];
    }
    for (auto& step : partition_.steps) {
      match(
          step, [&](HorizontalFusion& groups) { survey(groups); },
          [&](NodeId id) {
            for (const NodeId operand : graph_[id].operands) {
              ++readers_[source_of(graph_, operand)];
            }
          });
    }

    for (Member& member : members_) {
      become_epilogue(member);
    }
    for (const Member& member : members_) {
      take_in_operands(*member.group);
    }
    rearrange_steps();
    for (auto step = partition_.steps.begin(); step != partition_.steps.end(); ++step) {
      move_to_consumers(step);
      bring_up_reduction(step);
    }
    for (auto step = partition_.steps.begin(); step != partition_.steps.end(); ++step) {
      bring_strips_to(step);
    }
  }

 private:
  struct Member {
    /// It has no outputs once another has taken its work.
    Group* group;
    bool has_company;
    /// Whether it was made for an anchor, and so has one output and at most a free sum.
    bool is_anchors_own;
    Contents contents;
    /// In the order in which they run.
    std::size_t position = 0;
  };

  void survey(HorizontalFusion& groups) {
    for (Group& group : groups) {
      Member& member =
          members_.emplace_back(Member{&group, groups.size() > 1, group.anchor.has_value(),
                                       contents_of(group), members_.size()});
      for (const NodeId read : member.contents.reads) {
        ++readers_[read];
      }
      for (const Group::Output& output : group.outputs) {
        writers_[output.node] = &member;
      }
    }
  }

  Contents contents_of(const Group& group) const {
    Contents contents;
    std::vector<std::pair<NodeId, bool>> pending;
    for (const Group::Output& output : group.outputs) {
      contents.computed.insert(output.node);
      pending.emplace_back(output.node, false);
    }

    std::set<std::pair<NodeId, bool>> seen;
    while (!pending.empty()) {
      const auto [id, was_rearranged] = pending.back();
      pending.pop_back();
      const graph::Node& node = graph_[id];
      const bool is_rearranged = was_rearranged || (node.as<graph::Pointwise>() == nullptr &&
                                                    node.as<graph::Reshape>() == nullptr);
      for (const NodeId operand : node.operands) {
        if (partition_.stored[operand] && !contents.computed.contains(operand)) {
          contents.reads.insert(operand);
          if (is_rearranged) {
            contents.rearranged.insert(operand);
          }
        } else if (seen.emplace(operand, is_rearranged).second) {
          contents.computed.insert(operand);
          pending.emplace_back(operand, is_rearranged);
        }
      }
    }
    return contents;
  }

  Acceptance acceptance_of(NodeId anchor) const {
    return acceptance(*schedule::anchor_of(graph_, anchor), graph_[anchor].type, target_);
  }

  bool consists_of(const Member& member, bool (*suits)(const graph::Node&)) const {
    return !member.group->anchor && std::ranges::all_of(member.contents.computed, [&](NodeId id) {
      return suits(graph_[id]);
    });
  }

  /// Of the latest anchor that it can be, which then runs where this group would have.
  void become_epilogue(Member& member) {
    if (!consists_of(member, suits_an_epilogue)) {
      give_up_epilogues(member);
      return;
    }

    const std::set<NodeId>& reads = member.contents.reads;
    const auto read = std::ranges::find_if(reads.rbegin(), reads.rend(), [&](NodeId id) {
      return takes_epilogue(
          id, member,
          member.has_company ? Acceptance::Epilogue::fused : Acceptance::Epilogue::separate);
    });
    if (read != reads.rend()) {
      member.group->anchor = writers_[*read]->group->anchor;
      dissolve(*read);
    }
  }

  /// A reduction may store pointwise work on an anchor's result, as with an activation before a
  /// mean. As the anchor's epilogue, that saves storing and reading the result itself, unless the
  /// reduction would then read a wider type.
  void give_up_epilogues(Member& member) {
    Group& group = *member.group;
    for (std::size_t i = 0;
         !group.reduced_axes.empty() && group.outputs.size() > 1 && i < group.outputs.size(); ++i) {
      const NodeId output = group.outputs[i].node;
      Group part{graph_[output].shape, {}, {{output, true}}};
      Group rest = group;
      rest.outputs.erase(rest.outputs.begin() + static_cast<std::ptrdiff_t>(i));
      const Member moved{&part, false, false, contents_of(part)};
      if (!group.outputs[i].per_element || !consists_of(moved, suits_an_epilogue)) {
        continue;
      }

      Contents left = contents_of(rest);
      const std::optional<NodeId> result = last_written(moved.contents.reads, member);
      if (!result || left.reads.contains(*result) ||
          size_of(graph_[output].type) > size_of(graph_[*result].type) ||
          !takes_epilogue(*result, moved, Acceptance::Epilogue::fused)) {
        continue;
      }

      // It stays where the anchor was, which is after all else that it reads.
      Member& writer = *writers_[*result];
      part.anchor = writer.group->anchor;
      partition_.stored[*result] = false;
      *writer.group = std::move(part);
      writer.is_anchors_own = false;
      writers_[output] = &writer;
      for (const NodeId read : moved.contents.reads) {
        readers_[read] += left.reads.contains(read) ? 1 : 0;
      }
      ++readers_[output];
      group = std::move(rest);
      member.contents = std::move(left);
      return;
    }
  }

  /// The one of these nodes that a group before `reader` writes last, if all others exist by then.
  std::optional<NodeId> last_written(const std::set<NodeId>& nodes, const Member& reader) const {
    std::optional<NodeId> last;
    for (const NodeId id : nodes) {
      if (graph_[id].as<graph::Input>() != nullptr || is_constant(graph_, id)) {
        continue;
      }
      if (writers_[id] == nullptr || writers_[id] == &reader) {
        return std::nullopt;
      }
      last = last && writers_[*last]->position > writers_[id]->position ? last : id;
    }
    return last;
  }

  /// Whether the node is an anchor's result, which only the member reads, and as an epilogue could
  /// in this way or a better one.
  bool takes_epilogue(NodeId id, const Member& member, Acceptance::Epilogue least) const {
    const Member* writer = writers_[id];
    return writer != nullptr && writer->is_anchors_own && readers_[id] == 1 &&
           !member.contents.rearranged.contains(id) &&
           acceptance_of(*writer->group->anchor).epilogue >= least;
  }

  void take_in_operands(const Group& group) {
    if (!group.anchor || !acceptance_of(*group.anchor).operand_formulas) {
      return;
    }
    for (const NodeId operand : graph_[*group.anchor].operands) {
      const NodeId id = source_of(graph_, operand);
      if (readers_[id] == 1 && writers_[id] != nullptr && is_load(*writers_[id])) {
        dissolve(id);
      }
    }
  }

  bool is_load(const Member& member) const {
    if (member.group->outputs.size() != 1 || !consists_of(member, suits_a_load)) {
      return false;
    }
    const auto operations = std::ranges::count_if(member.contents.computed, [&](NodeId id) {
      return graph_[id].as<graph::Pointwise>() != nullptr;
    });
    const auto streams = std::ranges::count_if(member.contents.reads, [&](NodeId id) {
      return product(graph_[id].shape) == product(member.group->domain);
    });
    return operations <= max_operand_operations && streams <= 1;
  }

  /// The node's one reader computes it from now on, and the group that stored it goes.
  void dissolve(NodeId id) {
    partition_.stored[id] = false;
    *writers_[id]->group = {};
  }

  /// An anchored group has a step of its own.
  void rearrange_steps() {
    for (auto& step : std::exchange(partition_.steps, {})) {
      auto* groups = std::get_if<HorizontalFusion>(&step);
      if (groups == nullptr) {
        partition_.steps.push_back(std::move(step));
        continue;
      }

      HorizontalFusion rest;
      for (Group& group : *groups) {
        if (group.anchor) {
          partition_.steps.emplace_back(HorizontalFusion{std::move(group)});
        } else if (!group.outputs.empty()) {
          rest.push_back(std::move(group));
        }
      }
      if (!rest.empty()) {
        partition_.steps.emplace_back(std::move(rest));
      }
    }
  }

  /// The step's group, if that has an anchor which can take in its consumers.
  const Group* taking_consumers(const Steps::value_type& step) const {
    const auto* groups = std::get_if<HorizontalFusion>(&step);
    const Group* group = groups != nullptr ? &groups->front() : nullptr;
    return group != nullptr && group->anchor && acceptance_of(*group->anchor).consumers ? group
                                                                                        : nullptr;
  }

  /// An anchored group that can take in its consumers waits for the few steps that they need too,
  /// such as the one for a loss's labels, which would otherwise come between them.
  void move_to_consumers(Steps::iterator anchored) {
    const Group* own = taking_consumers(*anchored);
    if (own == nullptr) {
      return;
    }
    const auto consumes = [&](const Group& group) {
      return std::ranges::any_of(contents_of(group).reads,
                                 [&](NodeId id) { return writes(*own, id); });
    };

    for (auto next = anchored + 1;
         next != partition_.steps.end() && next - anchored <= 1 + max_steps_between; ++next) {
      const auto* groups = std::get_if<HorizontalFusion>(&*next);
      if (groups == nullptr || groups->front().anchor) {
        return;
      }
      if (std::ranges::any_of(*groups, consumes)) {
        std::rotate(anchored, anchored + 1, next);
        return;
      }
    }
  }

  /// Likewise, the step that joins an anchor's strips waits for those that prepare its weights.
  void bring_strips_to(Steps::iterator anchored) {
    const auto* own = std::get_if<HorizontalFusion>(&*anchored);
    const std::optional<NodeId> anchor = own != nullptr ? own->front().anchor : std::nullopt;
    if (!anchor || !acceptance_of(*anchor).strips ||
        strips_of(graph_, *anchor, [](NodeId) { return false; }).empty()) {
      return;
    }

    const NodeId operand = source_of(graph_, graph_[*anchor].operands[0]);
    const auto first = anchored - std::min<std::ptrdiff_t>(anchored - partition_.steps.begin(),
                                                           1 + max_steps_between);
    const auto joining = std::find_if(first, anchored, [&](const auto& step) {
      const auto* groups = std::get_if<HorizontalFusion>(&step);
      return groups != nullptr && groups->size() == 1 && groups->front().outputs.size() == 1 &&
             groups->front().outputs[0].node == operand;
    });
    if (joining != anchored && readers_[operand] == 1) {
      std::rotate(joining, joining + 1, anchored);
    }
  }

  /// A reduction across the rows of nothing but an anchored group's results, as a bias's gradient
  /// is, may be its consumer too, if it overtakes the matmuls that read them.
  void bring_up_reduction(Steps::iterator anchored) {
    const Group* own = taking_consumers(*anchored);
    if (own == nullptr) {
      return;
    }
    const auto is_result = [&](NodeId id) { return writes(*own, id); };

    for (auto next = anchored + 1;
         next != partition_.steps.end() && next - anchored <= 1 + max_steps_overtaken; ++next) {
      const auto* groups = std::get_if<HorizontalFusion>(&*next);
      if (groups == nullptr || groups->front().anchor) {
        continue;
      }
      const Group& group = groups->front();
      const std::set<NodeId> reads = contents_of(group).reads;
      if (std::ranges::any_of(reads, is_result)) {
        const bool reduces_columns = !group.reduced_axes.empty() && !group.scatters &&
                                     group.reduced_axes.back() + 1 < std::ssize(group.domain);
        if (groups->size() == 1 && reduces_columns && std::ranges::all_of(reads, is_result)) {
          std::rotate(anchored + 1, next, next + 1);
        }
        return;
      }
    }
  }

  const graph::Graph& graph_;
  Partition& partition_;
  const device::Target& target_;

  std::deque<Member> members_;
  /// For each node in memory: how many groups and other steps read it, and the group that stores
  /// it.
  std::vector<int> readers_;
  std::vector<Member*> writers_;
};

}  // namespace

Partition fuse_with_anchors(const graph::Graph& graph, Partition partition,
                            const device::Target& target) {
  if (std::ranges::any_of(graph.nodes, &graph::Node::is_anchor)) {
    AnchorFuser(graph, partition, target).run();
  }
  return partition;
}

}  // namespace braze::fusion
