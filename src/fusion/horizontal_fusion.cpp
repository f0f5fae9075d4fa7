// Each step in turn looks back for another to fuse with, no further than the last step whose
// results it reads.
#include "fusion/horizontal_fusion.h"

#include <algorithm>
#include <set>

#include "fusion/copies.h"
#include "fusion/pattern.h"

namespace braze::fusion {
namespace {

using graph::NodeId;
using schedule::Group;

/// Looking further would take more time, and keep results alive for longer.
constexpr int max_distance = 32;

/// Limits for one kernel. They bound compile time, and keep the arguments within a GPU's 4 KB.
constexpr std::size_t max_nodes = 1024;
constexpr std::size_t max_buffers = 128;
constexpr std::size_t max_merged_nodes = 192;

struct Member {
  Group group;
  /// The stored nodes that the group reads, and all that it reads or computes.
  std::set<NodeId> reads = {};
  std::set<NodeId> nodes = {};
  /// Whether it has no lookups, scans or transposes, and is more than a copy that may be left out.
  bool is_plain = true;
  /// Whether it can share a kernel with a scatter: it may have lookups, but no reduction.
  bool suits_scatters = false;
  Pattern pattern = {};

  std::size_t buffer_count() const { return reads.size() + group.outputs.size(); }
};

class HorizontalFuser {
 public:
  HorizontalFuser(const graph::Graph& graph, const std::vector<bool>& stored)
      : graph_(graph),
        stored_(stored),
        written_by_(graph.nodes.size(), -1),
        read_by_(written_by_) {}

  void add(NodeId node) {
    written_by_[node] = static_cast<int>(slots_.size());
    open_slot().node = node;
  }

  void add(const HorizontalFusion& horizontal) {
    if (horizontal[0].anchor) {
      written_by_[horizontal[0].outputs[0].node] = static_cast<int>(slots_.size());
      open_slot().members.push_back({.group = horizontal[0], .is_plain = false});
      return;
    }

    const Member member = describe(horizontal[0]);
    int earliest = std::max(static_cast<int>(slots_.size()) - max_distance, 0);
    for (const NodeId read : member.reads) {
      earliest = std::max(earliest, written_by_[producer_of(graph_, read)] + 1);
    }

    const int slot = can_overtake(member) ? overtake(member) : settle(member, earliest);
    for (const NodeId read : member.reads) {
      read_by_[read] = std::max(read_by_[read], slot);
    }
    for (const Group::Output& output : horizontal[0].outputs) {
      written_by_[output.node] = slot;
    }
  }

  std::vector<std::variant<HorizontalFusion, NodeId>> steps() && {
    std::vector<std::variant<HorizontalFusion, NodeId>> steps;
    for (Slot& slot : slots_) {
      if (slot.members.empty()) {
        steps.emplace_back(slot.node);
      } else {
        auto& horizontal = std::get<HorizontalFusion>(steps.emplace_back());
        for (Member& member : slot.members) {
          horizontal.push_back(std::move(member.group));
        }
      }
    }
    return steps;
  }

 private:
  struct Slot {
    std::vector<Member> members = {};
    /// With no members: a node that is a step by itself, such as attention.
    NodeId node = 0;
    /// Summed over the members.
    std::size_t node_count = 0;
    std::size_t buffer_count = 0;

    void recount() {
      node_count = buffer_count = 0;
      for (const Member& member : members) {
        node_count += member.nodes.size();
        buffer_count += member.buffer_count();
      }
    }
  };

  /// The slot that this one puts out of reach keeps only its groups, to save memory.
  Slot& open_slot() {
    if (std::ssize(slots_) >= max_distance) {
      for (Member& member : slots_[slots_.size() - max_distance].members) {
        member = {std::move(member.group)};
      }
    }
    return slots_.emplace_back();
  }

  Member describe(const Group& group) const {
    graph::Shape kept = group.domain;
    std::ranges::for_each(group.reduced_axes, [&](int axis) { kept[axis] = 1; });
    Member member{.group = group, .pattern = pattern_of(group.domain, kept)};
    const auto* scatter = graph_[group.outputs[0].node].as<graph::Scatter>();
    member.suits_scatters =
        scatter != nullptr ? group.scatters && !scatter->op : member.pattern.empty();
    std::vector<NodeId> pending;
    for (const Group::Output& output : group.outputs) {
      member.nodes.insert(output.node);
      pending.push_back(output.node);
    }

    while (!pending.empty()) {
      const graph::Node& node = graph_[pending.back()];
      pending.pop_back();
      member.is_plain &= is_plain(node);
      member.suits_scatters &= is_plain(node) || looks_up(node);
      for (const NodeId operand : node.operands) {
        if (!member.nodes.insert(operand).second) {
          continue;
        }
        if (stored_[operand]) {
          member.reads.insert(operand);
        } else {
          pending.push_back(operand);
        }
      }
    }
    return member;
  }

  static bool is_plain(const graph::Node& node) {
    if (const auto* transpose = node.as<graph::Transpose>()) {
      return !is_copy(node) && transpose->permutation.back() + 1 == std::ssize(node.shape);
    }
    return !looks_up(node) && node.as<graph::Scan>() == nullptr && !node.is_selection();
  }

  static bool looks_up(const graph::Node& node) {
    return node.as<graph::Gather>() != nullptr || node.as<graph::GatherElements>() != nullptr ||
           node.as<graph::Scatter>() != nullptr;
  }

  /// A scatter's updates follow the step that writes its data, which state does not need. If they
  /// can join the slot before that, a decoder's rotations and cache writes are one kernel.
  bool can_overtake(const Member& updates) const {
    const int start = static_cast<int>(slots_.size()) - 1;
    const NodeId scatter = updates.group.outputs[0].node;
    if (!updates.group.scatters || !updates.suits_scatters || start < 1 ||
        written_by_[scatter] != start) {
      return false;
    }

    const Slot& slot = slots_[start - 1];
    const NodeId data = source_of(graph_, graph_[scatter].operands[0]);
    const auto is_written_there = [&](NodeId read) {
      return written_by_[producer_of(graph_, read)] == start - 1;
    };
    const auto allows = [&](const Member& other) {
      return other.suits_scatters && !other.reads.contains(data);
    };
    const auto is_independent = [&](const Member& member) {
      return std::ranges::none_of(member.reads, is_written_there);
    };
    return !slot.members.empty() && std::ranges::all_of(slot.members, allows) &&
           is_independent(updates) && std::ranges::all_of(slots_[start].members, is_independent) &&
           has_room(slot, updates);
  }

  int overtake(const Member& updates) {
    const int last = static_cast<int>(slots_.size()) - 1;
    std::swap(slots_[last - 1], slots_[last]);
    for (const Member& member : slots_[last].members) {
      for (const Group::Output& output : member.group.outputs) {
        written_by_[output.node] = last;
      }
    }
    slots_[last].members.push_back(updates);
    slots_[last].recount();
    return last;
  }

  /// Returns the slot that the member ends up in.
  int settle(const Member& member, int earliest) {
    int last_reader = -1;
    for (const NodeId read : member.reads) {
      last_reader = std::max(last_reader, read_by_[read]);
    }
    for (int slot = last_reader; slot >= earliest; --slot) {
      for (Member& other : slots_[slot].members) {
        if (can_merge(other, member)) {
          std::ranges::copy(member.group.outputs, std::back_inserter(other.group.outputs));
          other.reads.insert(member.reads.begin(), member.reads.end());
          other.nodes.insert(member.nodes.begin(), member.nodes.end());
          slots_[slot].recount();
          return slot;
        }
      }
    }

    // Work on weights stays together. Any other group may leave its slot, to be an anchor's
    // epilogue.
    const auto reads_only_inputs = [&](const Member& each) {
      return std::ranges::all_of(
          each.reads, [&](NodeId read) { return written_by_[producer_of(graph_, read)] < 0; });
    };
    const auto latest = [&](const auto& suits) {
      int slot = static_cast<int>(slots_.size()) - 1;
      while (slot >= earliest && !(can_join(slots_[slot], member) && suits(slots_[slot]))) {
        --slot;
      }
      return slot;
    };
    int slot = latest([&](const Slot& each) {
      return !reads_only_inputs(member) || std::ranges::any_of(each.members, reads_only_inputs);
    });
    if (slot < earliest) {
      slot = latest([](const Slot&) { return true; });
    }
    if (slot < earliest) {
      slot = static_cast<int>(slots_.size());
      open_slot();
    }
    slots_[slot].members.push_back(member);
    slots_[slot].recount();
    return slot;
  }

  bool share_a_stream(const Member& a, const Member& b) const {
    const sym::Expr elements = product(a.group.domain);
    return std::ranges::any_of(a.reads, [&](NodeId read) {
      return b.reads.contains(read) && product(graph_[read].shape) == elements;
    });
  }

  bool can_merge(const Member& a, const Member& b) const {
    return a.is_plain && b.is_plain && a.group.domain == b.group.domain &&
           a.group.reduced_axes == b.group.reduced_axes &&
           a.nodes.size() + b.nodes.size() <= max_merged_nodes && share_a_stream(a, b);
  }

  bool can_join(const Slot& slot, const Member& member) const {
    const std::vector<Member>& horizontal = slot.members;
    if (horizontal.empty() || !horizontal[0].is_plain || !member.is_plain) {
      return false;
    }
    const Pattern& first = horizontal[0].pattern;
    const Pattern& second = member.pattern;
    if (!first.empty() || !second.empty()) {
      return horizontal.size() == 1 && cross(first, second) &&
             share_a_stream(horizontal[0], member);
    }
    return has_room(slot, member);
  }

  static bool has_room(const Slot& slot, const Member& member) {
    return slot.node_count + member.nodes.size() <= max_nodes &&
           slot.buffer_count + member.buffer_count() <= max_buffers;
  }

  const graph::Graph& graph_;
  const std::vector<bool>& stored_;
  std::vector<Slot> slots_;
  /// For each node, the slot that stores it; -1 for inputs and constants.
  std::vector<int> written_by_;
  /// And the last slot that reads it: only groups that read one node can merge.
  std::vector<int> read_by_;
};

}  // namespace

Partition fuse_horizontally(const graph::Graph& graph, Partition partition) {
  HorizontalFuser fuser(graph, partition.stored);
  for (const auto& step : partition.steps) {
    std::visit([&](const auto& work) { fuser.add(work); }, step);
  }
  partition.steps = std::move(fuser).steps();
  return partition;
}

}  // namespace braze::fusion
