#include "compiler/chains.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/index_checks.h"
#include "fusion/strips.h"
#include "schedule/families.h"

namespace braze::compiler {
namespace {

using graph::NodeId;
using sym::Expr;

/// Queries, keys and values, and one to spare.
constexpr std::size_t most_consumers = 4;

class ChainFinder {
 public:
  ChainFinder(PlanBuilder& builder, const std::map<std::size_t, Grouped>& groups)
      : builder_(builder), groups_(groups) {}

  std::vector<Shortcut> run() && {
    const auto add_longest = [&](Links& links) {
      for (links.consumers = count_consumers(links); links.consumers > 0; --links.consumers) {
        // The rest of a horizontal fusion would take a launch for each group.
        if (groups_.at(links.anchored + links.consumers).is_last && add_chain(links)) {
          return true;
        }
      }
      return links.is_for_few_rows && add_chain(links);
    };

    // The steps before this one are taken by a chain for few rows.
    std::size_t first_free = 0;
    for (const auto& [step, grouped] : groups_) {
      const std::optional<NodeId> id = grouped.group.anchor;
      if (!id) {
        continue;
      }

      const schedule::Anchor anchor = *schedule::anchor_of(graph_, *id);
      if (takes_chains(anchor, graph_[*id].type, builder_.target)) {
        const Grouped* before = step > first_free ? unanchored(step - 1) : nullptr;
        Links links = {step, true, before != nullptr && !before->has_company};
        if (add_longest(links) ||
            (std::exchange(links.has_prologue, false) && add_longest(links))) {
          first_free = step + links.consumers + 1;
        }
      }
      const schedule::Acceptance accepted = acceptance(anchor, graph_[*id].type, builder_.target);
      if (Links links = {.anchored = step, .strips = strips_before(step)};
          accepted.strips && !links.strips.empty()) {
        add_longest(links);
        links.consumers = 0;
        add_chain(links);
      }
      if (Links links = {step}; accepted.consumers) {
        add_longest(links);
      }
    }
    return std::move(shortcuts_);
  }

 private:
  /// The steps of a chain: an anchored group's, perhaps the one before, and so many after.
  struct Links {
    std::size_t anchored;
    bool is_for_few_rows = false;
    bool has_prologue = false;
    std::vector<fusion::Strip> strips = {};
    std::size_t consumers = 0;
  };

  /// Null unless the step is that of a group with no anchor.
  const Grouped* unanchored(std::size_t step) const {
    const auto found = groups_.find(step);
    return found != groups_.end() && !found->second.group.anchor ? &found->second : nullptr;
  }

  /// Those that the step before an anchored one copies for it alone, if that is all that it does.
  std::vector<fusion::Strip> strips_before(std::size_t step) const {
    const Grouped* before = step > 0 ? unanchored(step - 1) : nullptr;
    const NodeId anchor = *groups_.at(step).group.anchor;
    const NodeId operand = fusion::source_of(graph_, graph_[anchor].operands[0]);
    if (before == nullptr || before->has_company || before->group.outputs.size() != 1 ||
        before->group.outputs[0].node != operand ||
        last_uses_[builder_.buffer_of(operand)] != step) {
      return {};
    }

    const auto is_stored = [&](NodeId id) { return builder_.partition.stored[id]; };
    std::vector<fusion::Strip> strips = fusion::strips_of(graph_, anchor, is_stored);
    return std::ranges::all_of(strips, is_stored, &fusion::Strip::source)
               ? strips
               : std::vector<fusion::Strip>();
  }

  /// The groups that follow an anchored one, for as long as each reads what that writes. With few
  /// rows, each row is spread over all blocks, and so cannot be reduced.
  std::size_t count_consumers(const Links& links) const {
    const std::size_t anchored = links.anchored;
    const std::span written =
        std::span(plan_.steps[anchored].buffers).first(groups_.at(anchored).group.outputs.size());
    const auto consumes = [&](std::size_t step) {
      const Grouped* own = unanchored(step);
      return own != nullptr &&
             (!links.is_for_few_rows || own->group.reduced_axes.empty() || own->group.scatters) &&
             std::ranges::find_first_of(written, plan_.steps[step].buffers) != written.end();
    };
    std::size_t count = 0;
    while (count < most_consumers && consumes(anchored + 1 + count)) {
      ++count;
    }
    return count;
  }

  /// Makes a shortcut over the steps. Returns whether any schedule has one.
  bool add_chain(const Links& links) {
    const std::size_t anchored = links.anchored;
    const std::size_t consumers = links.consumers;
    Shortcut shortcut = {.first =
                             links.has_prologue || !links.strips.empty() ? anchored - 1 : anchored};
    shortcut.count = anchored + consumers + 1 - shortcut.first;
    if (!can_replace(plan_, shortcut)) {
      return false;
    }

    const schedule::Group& group = groups_.at(anchored).group;
    auto [own, nodes] =
        inline_anchored(graph_, builder_.precisions, group, builder_.memory_for(group, false));
    schedule::Chain chain{.group = std::move(own), .is_for_few_rows = links.is_for_few_rows};
    const auto formula_of = [this, &nodes = nodes](std::size_t step) {
      schedule::Inlined inlined = builder_.inline_group(groups_.at(step).group, false, nodes);
      nodes = std::move(inlined.nodes);
      return std::move(inlined.formula);
    };
    if (links.has_prologue) {
      chain.prologue = formula_of(anchored - 1);
    }
    for (const auto& [source, start, width, pitch] : links.strips) {
      const auto buffer = std::ranges::find(nodes, source) - nodes.begin();
      if (buffer == std::ssize(nodes)) {
        nodes.push_back(source);
      }
      chain.strips.push_back({static_cast<int>(buffer), start, width, pitch});
    }
    while (chain.consumers.size() < consumers) {
      chain.consumers.push_back(formula_of(anchored + 1 + chain.consumers.size()));
    }
    if (!is_sound(chain)) {
      return false;
    }

    builder_.share_buffers(chain.consumers, nodes);
    chain.group.buffers = consumers > 0 ? chain.consumers[0].buffers : builder_.types_of(nodes);
    for (const NodeId node : nodes) {
      chain.is_constant.push_back(fusion::is_constant(graph_, node));
    }
    for (int output = 0; consumers > 0 && output < std::ssize(group.outputs); ++output) {
      if (last_uses_[builder_.buffer_of(nodes[output])] <= anchored + consumers) {
        chain.transient.push_back(output);
      }
    }

    Renamer renamer = builder_.renamer();
    map_expressions(chain, std::ref(renamer));
    plan::IndexChecks checks;
    if (consumers > 0 && chain.consumers[0].status) {
      std::vector<schedule::Group> checking;
      for (std::size_t i = 1; i <= consumers; ++i) {
        checking.push_back(groups_.at(anchored + i).group);
      }
      checks = index_checks_of(graph_, builder_.partition.stored, checking);
      renamer.add_tag(checks);
    }
    const std::optional<int> kernel = kernel_of(chain, renamer.sizes);
    if (!kernel) {
      return false;
    }
    shortcut.step = builder_.step_over(nodes, std::move(renamer.originals));
    shortcut.step.kernel = *kernel;
    shortcut.step.checks = std::move(checks);
    shortcut.step.needed = builder_.has_work(group);
    shortcut.step.is_rare = links.is_for_few_rows && !result_count(chain.group.anchor).constant();
    shortcuts_.push_back(std::move(shortcut));
    return true;
  }

  /// Nothing if the chain has no variants.
  std::optional<int> kernel_of(schedule::Chain& chain, std::vector<Expr> sizes) {
    chain.group.sizes = sizes;
    const std::string key = to_string(chain);
    std::vector<schedule::Variant> variants;
    if (!builder_.has_kernel(key)) {
      if (!declined_.contains(key)) {
        variants = chained_variants(chain, builder_.target);
      }
      if (variants.empty()) {
        declined_.insert(key);
        return std::nullopt;
      }
    }

    sizes.push_back(schedule::dense_flag());
    const bool checks_indices = !chain.consumers.empty() && chain.consumers[0].status;
    return builder_.kernel_for(key, sizes, checks_indices, [&] { return variants; });
  }

  PlanBuilder& builder_;
  const std::map<std::size_t, Grouped>& groups_;
  const graph::Graph& graph_ = builder_.graph;
  const plan::Plan& plan_ = builder_.planned.plan;
  const std::vector<std::size_t> last_uses_ = last_uses_of(plan_);

  /// The keys of chains that have no variants.
  std::unordered_set<std::string> declined_;
  std::vector<Shortcut> shortcuts_;
};

}  // namespace

std::vector<Shortcut> find_chains(PlanBuilder& builder,
                                  const std::map<std::size_t, Grouped>& groups) {
  return ChainFinder(builder, groups).run();
}

}  // namespace braze::compiler
