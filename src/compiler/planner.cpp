#include "compiler/planner.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/overloaded.h"
#include "compiler/compile.h"
#include "compiler/custom.h"
#include "compiler/in_place.h"
#include "compiler/index_checks.h"
#include "compiler/shortcuts.h"
#include "fusion/copies.h"
#include "fusion/precision.h"
#include "graph/ops/custom.h"
#include "graph/shape.h"
#include "schedule/families.h"
#include "schedule/formula/attention.h"
#include "symbolic/facts.h"

namespace braze::compiler {
namespace {

using graph::NodeId;
using sym::Expr;

/// A folded constant stays for as long as its program. This allows a cast from 16 bits to 32, and
/// keeps quantised weights small.
constexpr int most_folding_growth = 2;

/// Queries, keys and values, and one to spare.
constexpr std::size_t most_consumers = 4;

/// Gives the graph's symbols plain names, in order of appearance, so that equal groups get equal
/// formulas and no user's name goes further.
class Renamer {
 public:
  explicit Renamer(const std::unordered_map<Expr, Expr>& known) : known_(known) {}

  Expr operator()(const Expr& expr) {
    for (const Expr& symbol : symbols_of(expr)) {
      const auto found = known_.find(symbol);
      if (found != known_.end() && !names_.contains(symbol)) {
        const Expr& like = found->second;
        sizes.push_back(
            sym::symbol(braze::format("s{}", sizes.size()), like.bounds(), like.divisor()));
        names_[symbol] = sizes.back();
        originals.push_back(symbol);
      }
    }
    return substitute(expr, names_);
  }

  /// For a kernel that checks indices.
  void add_tag(const plan::IndexChecks& checks) {
    sizes.push_back(schedule::check_tag());
    originals.emplace_back(checks.tag);
  }

  std::vector<Expr> sizes;
  /// What each stands for in the graph.
  std::vector<Expr> originals;

 private:
  const std::unordered_map<Expr, Expr>& known_;
  sym::Substitution names_;
};

/// What a step computes.
struct Grouped {
  schedule::Group group;
  bool has_company;
  /// Whether no group of its horizontal fusion follows it.
  bool is_last;
};

class Planner {
 public:
  Planner(const graph::Graph& graph, const fusion::Partition& partition,
          const device::Target& target)
      : graph_(graph), partition_(partition), target_(target), buffers_(graph.nodes.size(), -1) {}

  Planned run() && {
    plan_.inputs = signature_of(graph_);
    plan_.guards = graph_.guards;
    plan_.requirements = graph_.requirements;
    add_ports();
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (graph_[id].as<graph::Result>() != nullptr) {
        results_read_[graph_[id].operands[0]].push_back(id);
      }
    }

    for (const auto& step : partition_.steps) {
      match(
          step,
          [&](fusion::HorizontalFusion horizontal) {
            std::erase_if(horizontal, [&](const auto& group) { return fold_at_load(group); });
            add_horizontal_fusion(horizontal);
          },
          [&](NodeId id) {
            if (graph_[id].as<graph::Attention>() != nullptr) {
              add_attention(id);
            } else {
              add_custom(id);
            }
          });
    }
    add_chains();

    Planned planned = {std::move(plan_), std::move(variants_), std::move(hand_written_),
                       std::move(results_)};
    insert_shortcuts(planned, std::move(shortcuts_));
    find_replacements(planned.plan);
    return planned;
  }

 private:
  void add_ports() {
    const sym::Facts facts(all_of(graph_.guards));
    const auto declare = [&](const Expr& expr) {
      for (const Expr& symbol : symbols_of(expr)) {
        const std::int64_t divisor = std::max<std::int64_t>(facts.divisor(symbol), 1);
        symbols_[symbol] = sym::symbol(
            symbol.name(), intersection(facts.bounds(symbol), symbol.bounds()), divisor);
      }
    };

    for (int port = 0; port < std::ssize(graph_.inputs); ++port) {
      const graph::InputPort& input = graph_.inputs[port];
      add_buffer(input.node, plan::Buffer::Kind::input, port);
      std::ranges::for_each(input.shape, declare);
      std::ranges::for_each(input.values, declare);
      std::ranges::for_each(strides_of(input.node), declare);
    }
    for (int port = 0; port < std::ssize(graph_.outputs); ++port) {
      const auto& [name, node, length] = graph_.outputs[port];
      const plan::BufferId buffer =
          add_buffer(fusion::source_of(graph_, node), plan::Buffer::Kind::output, port);
      plan_.outputs.push_back({name, buffer, graph_[node].shape, {}, length});
    }
  }

  plan::BufferId add_buffer(NodeId id, plan::Buffer::Kind kind, int port = 0) {
    const graph::Node& node = graph_[id];
    const auto* constant = node.as<graph::Constant>();
    plan_.buffers.push_back({kind, node.type, product(node.shape), port,
                             constant != nullptr ? constant->data : SharedBytes()});
    return buffers_[id] = static_cast<plan::BufferId>(plan_.buffers.size() - 1);
  }

  plan::BufferId buffer_of(NodeId id) {
    id = fusion::source_of(graph_, id);
    if (buffers_[id] >= 0) {
      return buffers_[id];
    }
    if (!fusion::is_constant(graph_, id)) {
      return add_buffer(id, plan::Buffer::Kind::temporary);
    }

    const graph::Node& node = graph_[id];
    const plan::BufferId buffer = add_buffer(id, plan::Buffer::Kind::constant);
    if (const auto* concat = node.as<graph::Concat>()) {
      const Expr runs = product(std::span(node.shape).first(concat->axis));
      plan::LoadStep step{plan::LoadStep::Interleaving{runs.value()}, buffer, {}};
      for (const NodeId operand : node.operands) {
        step.operands.push_back(buffer_of(operand));
      }
      plan_.load_steps.push_back(std::move(step));
    }
    return buffer;
  }

  /// One for each of a node's results. Those that nothing reads are temporaries.
  std::vector<plan::BufferId> result_buffers(NodeId id) {
    const std::vector<graph::TensorType>& results = graph_[id].results;
    std::vector<plan::BufferId> buffers(results.size(), -1);
    for (const NodeId read : results_read_.at(id)) {
      buffers[graph_[read].as<graph::Result>()->index] = buffer_of(read);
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
    results_.emplace_back();
    for (const NodeId id : results) {
      results_.back()[id] = buffer_of(id);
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

  /// A node's strides; none unless it is an input whose strides can matter.
  std::vector<Expr> strides_of(NodeId id) {
    std::vector<Expr> strides;
    if (graph_[id].as<graph::Input>() != nullptr) {
      for (int axis = 0; axis < std::ssize(graph_[id].shape); ++axis) {
        strides.push_back(plan::stride(plan_.buffers[buffer_of(id)].port, axis));
      }
    }
    return strides;
  }

  /// The kernel that `key` describes, whose variants are made only if the kernel is new.
  int kernel_for(const std::string& key, std::vector<Expr> sizes, bool checks_indices,
                 const std::function<std::vector<schedule::Variant>()>& make_variants) {
    const auto [entry, is_new] = kernels_.try_emplace(key, plan_.kernels.size());
    if (is_new) {
      sizes.insert(sizes.end(), {schedule::aligned_inputs(), schedule::aligned_outputs()});
      plan::Kernel& kernel = plan_.kernels.emplace_back(plan::Kernel{sizes, {}, checks_indices});
      for (const schedule::Variant& variant : variants_.emplace_back(make_variants())) {
        kernel.variants.push_back({variant.name, variant.condition, variant.library,
                                   variant.is_fallback, variant.is_slow_to_compile,
                                   variant.estimated_time});
      }
      if (dumping()) {
        dump_stage("group", "txt",
                   key + join(kernel.variants, "", [](const plan::Variant& variant) {
                     return braze::format("{} if {}\n", variant.name, variant.condition);
                   }));
      }
    }
    return entry->second;
  }

  /// It has the caller's tensors as dense, or with their strides.
  schedule::Memory memory_for(const schedule::Group& group, bool strided) {
    return {[this, &group](NodeId id) {
              return partition_.stored[id] &&
                     std::ranges::count(group.outputs, id, &schedule::Group::Output::node) == 0;
            },
            [this, strided](NodeId id) { return strided ? strides_of(id) : std::vector<Expr>(); }};
  }

  schedule::Inlined inline_group(const schedule::Group& group, bool strided,
                                 const std::vector<NodeId>& buffers = {}) {
    return schedule::inline_group(graph_, precisions_, group, memory_for(group, strided), buffers);
  }

  /// With no kernel yet. A last size is added, which says whether the nodes are all dense.
  plan::Step step_over(const std::vector<NodeId>& nodes, std::vector<Expr> sizes) {
    plan::Step step{.sizes = std::move(sizes)};
    std::vector<Expr> are_dense;
    for (const NodeId node : nodes) {
      step.buffers.push_back(buffer_of(node));
      if (!strides_of(node).empty()) {
        are_dense.push_back(equal(plan::is_dense(plan_.buffers[step.buffers.back()].port), 1));
      }
    }
    step.sizes.push_back(all_of(are_dense));
    return step;
  }

  Expr has_work(const schedule::Group& group) const {
    std::vector<Expr> filled;
    filled.reserve(group.outputs.size());
    for (const schedule::Group::Output& output : group.outputs) {
      filled.push_back(less(0, product(graph_[output.node].shape)));
    }
    return group.scatters ? less(0, product(group.domain)) : any_of(filled);
  }

  /// A step that runs the groups' formulas over these nodes.
  plan::Step step_for(const std::string& kind, std::span<const schedule::Group> groups,
                      std::span<schedule::Formula> formulas, const std::vector<NodeId>& nodes,
                      const std::function<std::vector<schedule::Variant>()>& make_variants) {
    Renamer renamer(symbols_);
    std::ranges::for_each(formulas,
                          [&](auto& formula) { map_expressions(formula, std::ref(renamer)); });
    plan::IndexChecks checks;
    if (formulas[0].status) {
      checks = index_checks_of(graph_, partition_.stored, groups);
      renamer.add_tag(checks);
    }
    std::ranges::for_each(formulas, [&](auto& formula) { formula.sizes = renamer.sizes; });

    plan::Step step = step_over(nodes, std::move(renamer.originals));
    step.checks = std::move(checks);
    renamer.sizes.push_back(schedule::dense_flag());
    step.kernel = kernel_for(kind + join(formulas, "\n"), renamer.sizes,
                             formulas[0].status.has_value(), make_variants);
    return step;
  }

  /// Gives all the nodes' buffers to each formula.
  void share_buffers(std::span<schedule::Formula> formulas,
                     const std::vector<NodeId>& nodes) const {
    std::vector<DType> types = types_of(nodes);
    std::optional<int> status;
    if (std::ranges::any_of(formulas, [](const auto& one) { return one.status.has_value(); })) {
      status = types.size();
      types.push_back(i64);
    }
    for (schedule::Formula& formula : formulas) {
      formula.buffers = types;
      formula.status = status;
    }
  }

  std::vector<DType> types_of(const std::vector<NodeId>& nodes) const {
    std::vector<DType> types;
    std::ranges::transform(nodes, std::back_inserter(types),
                           [&](NodeId id) { return graph_[id].type; });
    return types;
  }

  /// For each node, whether its group computes it from nothing but the model's own constants.
  std::vector<bool> find_foldable() const {
    std::vector<bool> foldable;
    const auto is_known = [&](NodeId id) {
      return partition_.stored[id] ? graph_[id].as<graph::Constant>() != nullptr : foldable[id];
    };
    for (const graph::Node& node : graph_.nodes) {
      foldable.push_back(!fusion::is_barrier(node) && node.as<graph::Scatter>() == nullptr &&
                         std::ranges::all_of(node.operands, is_known));
    }
    return foldable;
  }

  /// Makes a load step of a group that reads only constants, and returns whether it could.
  bool fold_at_load(const schedule::Group& group) {
    const NodeId result = group.outputs[0].node;
    if (group.outputs.size() > 1 || buffers_[result] >= 0 || !foldable_[result]) {
      return false;
    }
    auto [formula, nodes] = inline_group(group, false);
    Renamer renamer(symbols_);
    map_expressions(formula, std::ref(renamer));
    if (formula.status || !renamer.sizes.empty()) {
      return false;
    }

    const auto bytes_of = [&](NodeId id) {
      return product(graph_[id].shape).value() *
             static_cast<std::int64_t>(size_of(graph_[id].type));
    };
    std::int64_t read = 0;
    std::ranges::for_each(nodes.begin() + 1, nodes.end(), [&](NodeId id) { read += bytes_of(id); });
    if (read == 0 || bytes_of(result) > most_folding_growth * read) {
      return false;
    }
    const schedule::Variant general = schedule::variants(formula, formula, target_).back();
    if (const schedule::Kernels built = general.build();
        built.kernels.size() > 1 || !built.scratch.empty()) {
      return false;
    }

    const std::string description = "folding\n" + to_string(formula);
    const int kernel = kernel_for(description, {}, false, [&] { return std::vector{general}; });
    plan::LoadStep step{plan::LoadStep::Launch{kernel, description},
                        add_buffer(result, plan::Buffer::Kind::constant),
                        {}};
    std::transform(nodes.begin() + 1, nodes.end(), std::back_inserter(step.operands),
                   [&](NodeId id) { return buffer_of(id); });
    plan_.load_steps.push_back(std::move(step));
    return true;
  }

  void add_horizontal_fusion(const fusion::HorizontalFusion& horizontal) {
    if (horizontal.size() > 1) {
      std::vector<schedule::Formula> formulas;
      std::vector<NodeId> nodes;
      for (const schedule::Group& group : horizontal) {
        schedule::Inlined inlined = inline_group(group, false, nodes);
        formulas.push_back(std::move(inlined.formula));
        nodes = std::move(inlined.nodes);
      }
      share_buffers(formulas, nodes);

      plan::Step step = step_for("horizontal fusion\n", horizontal, formulas, nodes,
                                 [&] { return schedule::joint_variants(formulas, target_); });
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

  /// Null unless the step is that of a group with no anchor.
  const Grouped* unanchored(std::size_t step) const {
    const auto found = groups_.find(step);
    return found != groups_.end() && !found->second.group.anchor ? &found->second : nullptr;
  }

  /// The steps of a chain: an anchored group's, perhaps the one before, and so many after.
  struct Links {
    std::size_t anchored;
    bool is_for_few_rows = false;
    bool has_prologue = false;
    std::size_t consumers = 0;
  };

  void add_chains() {
    const std::vector<std::size_t> last_uses = last_uses_of(plan_);
    const auto add_longest = [&](Links& links) {
      for (links.consumers = count_consumers(links); links.consumers > 0; --links.consumers) {
        // The rest of a horizontal fusion would take a launch for each group.
        if (groups_.at(links.anchored + links.consumers).is_last && add_chain(links, last_uses)) {
          return true;
        }
      }
      return links.is_for_few_rows && add_chain(links, last_uses);
    };

    // The steps before this one are taken by a chain for few rows.
    std::size_t first_free = 0;
    for (const auto& [step, grouped] : groups_) {
      const std::optional<NodeId> id = grouped.group.anchor;
      if (!id) {
        continue;
      }

      const schedule::Anchor anchor = *schedule::anchor_of(graph_, *id);
      if (takes_chains(anchor, graph_[*id].type, target_)) {
        const Grouped* before = step > first_free ? unanchored(step - 1) : nullptr;
        Links links = {step, true, before != nullptr && !before->has_company};
        if (add_longest(links) ||
            (std::exchange(links.has_prologue, false) && add_longest(links))) {
          first_free = step + links.consumers + 1;
        }
      }
      if (Links links = {step}; acceptance(anchor, graph_[*id].type, target_).consumers) {
        add_longest(links);
      }
    }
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
  bool add_chain(const Links& links, std::span<const std::size_t> last_uses) {
    const std::size_t anchored = links.anchored;
    const std::size_t consumers = links.consumers;
    Shortcut shortcut = {.first = links.has_prologue ? anchored - 1 : anchored};
    shortcut.count = anchored + consumers + 1 - shortcut.first;
    if (!can_replace(plan_, shortcut)) {
      return false;
    }

    const schedule::Group& group = groups_.at(anchored).group;
    auto [own, nodes] = inline_anchored(graph_, precisions_, group, memory_for(group, false));
    schedule::Chain chain{.group = std::move(own), .is_for_few_rows = links.is_for_few_rows};
    const auto formula_of = [this, &nodes = nodes](std::size_t step) {
      schedule::Inlined inlined = inline_group(groups_.at(step).group, false, nodes);
      nodes = std::move(inlined.nodes);
      return std::move(inlined.formula);
    };
    if (links.has_prologue) {
      chain.prologue = formula_of(anchored - 1);
    }
    while (chain.consumers.size() < consumers) {
      chain.consumers.push_back(formula_of(anchored + 1 + chain.consumers.size()));
    }
    if (!is_sound(chain)) {
      return false;
    }

    share_buffers(chain.consumers, nodes);
    chain.group.buffers = consumers > 0 ? chain.consumers[0].buffers : types_of(nodes);
    for (const NodeId node : nodes) {
      chain.is_constant.push_back(fusion::is_constant(graph_, node));
    }
    for (int output = 0; consumers > 0 && output < std::ssize(group.outputs); ++output) {
      if (last_uses[buffer_of(nodes[output])] <= anchored + consumers) {
        chain.transient.push_back(output);
      }
    }

    Renamer renamer(symbols_);
    map_expressions(chain, std::ref(renamer));
    plan::IndexChecks checks;
    if (consumers > 0 && chain.consumers[0].status) {
      std::vector<schedule::Group> checking;
      for (std::size_t i = 1; i <= consumers; ++i) {
        checking.push_back(groups_.at(anchored + i).group);
      }
      checks = index_checks_of(graph_, partition_.stored, checking);
      renamer.add_tag(checks);
    }
    const std::optional<int> kernel = kernel_for(chain, renamer.sizes);
    if (!kernel) {
      return false;
    }
    shortcut.step = step_over(nodes, std::move(renamer.originals));
    shortcut.step.kernel = *kernel;
    shortcut.step.checks = std::move(checks);
    shortcut.step.needed = has_work(group);
    shortcut.step.is_rare = links.is_for_few_rows && !result_count(chain.group.anchor).constant();
    shortcuts_.push_back(std::move(shortcut));
    return true;
  }

  /// Nothing if the chain has no variants.
  std::optional<int> kernel_for(schedule::Chain& chain, std::vector<Expr> sizes) {
    chain.group.sizes = sizes;
    const std::string key = to_string(chain);
    std::vector<schedule::Variant> variants;
    if (!kernels_.contains(key)) {
      if (!declined_.contains(key)) {
        variants = chained_variants(chain, target_);
      }
      if (variants.empty()) {
        declined_.insert(key);
        return std::nullopt;
      }
    }

    sizes.push_back(schedule::dense_flag());
    const bool checks_indices = !chain.consumers.empty() && chain.consumers[0].status;
    return kernel_for(key, sizes, checks_indices, [&] { return variants; });
  }

  void add_group(const schedule::Group& group) {
    const schedule::Inlined dense = inline_group(group, false);
    const std::vector<NodeId>& nodes = dense.nodes;

    const bool has_strides =
        std::ranges::any_of(nodes, [&](NodeId id) { return !strides_of(id).empty(); });
    std::array formulas = {dense.formula,
                           has_strides ? inline_group(group, true).formula : dense.formula};
    plan::Step step = step_for("group\n", {&group, 1}, formulas, nodes, [&] {
      return schedule::variants(formulas[0], formulas[1], target_);
    });
    step.needed = has_work(group);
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
        inline_anchored(graph_, precisions_, group, memory_for(group, true));
    schedule::Anchored& anchored = inlined.group;
    const std::vector<std::pair<int, int>> pairs = plan_overwriting(*group.anchor, inlined);

    plan::Step step = step_over(inlined.nodes, name_sizes(anchored));
    pack_constants(inlined, step);
    step.needed = has_work(group);
    step.overwritable = pairs;

    std::vector<Expr> sizes = anchored.sizes;
    sizes.push_back(schedule::dense_flag());
    step.kernel = kernel_for(to_string(anchored), sizes, false,
                             [&] { return schedule::variants(anchored, target_); });
    add_step(std::move(step), results_of({&group, 1}));
  }

  /// Gives the group its sizes, and returns their values.
  std::vector<Expr> name_sizes(schedule::Anchored& group) const {
    if (group.is_bare() && !acceptance(group.anchor, group.type, target_).keeps_sizes) {
      return generalise(group);
    }
    Renamer renamer(symbols_);
    map_expressions(group, std::ref(renamer));
    group.sizes = renamer.sizes;
    for (schedule::Anchored::Part* part : group.parts()) {
      part->dense.sizes = part->strided.sizes = renamer.sizes;
    }
    return renamer.originals;
  }

  /// If all that the group's family wants packed is constant, load steps pack it, and the step
  /// takes their results instead.
  void pack_constants(schedule::InlinedAnchored& inlined, plan::Step& step) {
    schedule::Anchored& group = inlined.group;
    group.is_packed = true;
    const std::vector<schedule::Packing> wanted = packings(group, target_);
    const auto is_constant = [&](const schedule::Packing& packing) {
      return graph_[inlined.nodes[packing.buffer]].as<graph::Constant>() != nullptr &&
             packing.count.constant();
    };
    group.is_packed = !wanted.empty() && std::ranges::all_of(wanted, is_constant);
    if (!group.is_packed) {
      return;
    }

    for (const schedule::Packing& packing : wanted) {
      const int kernel = kernel_for(packing.description + "\n", {}, false, [&] {
        return std::vector<schedule::Variant>{{"packing", 1, packing.build}};
      });
      const auto packed = static_cast<plan::BufferId>(plan_.buffers.size());
      plan_.buffers.push_back({plan::Buffer::Kind::constant, packing.type, packing.count});
      plan_.load_steps.push_back({plan::LoadStep::Launch{kernel, packing.description},
                                  packed,
                                  {std::exchange(step.buffers[packing.buffer], packed)}});
    }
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
      return plan_.buffers[buffer_of(inlined.nodes[pair.first])].kind ==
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
      const bool goes_on = !partition_.stored[operand] || fusion::is_copy(graph_[operand]);
      return operand == stored || (goes_on && is_read_by(operand, stored));
    });
  }

  void add_attention(NodeId id) {
    const graph::Node& node = graph_[id];
    const graph::Graph& formula = node.as<graph::Attention>()->operation->formula;
    schedule::AttentionGroup group = schedule::inline_attention(
        node, fusion::decide_precisions(formula, std::vector<bool>(formula.nodes.size())));
    const Expr has_rows = less(0, product(node.results[0].shape));

    Renamer renamer(symbols_);
    map_expressions(group, std::ref(renamer));
    plan::Step step{.buffers = result_buffers(id), .needed = has_rows};
    if (group.formula.status) {
      step.checks = index_checks_of(formula);
      renamer.add_tag(step.checks);
    }
    group.formula.sizes = renamer.sizes;
    step.sizes = renamer.originals;
    for (const NodeId operand : node.operands) {
      step.buffers.push_back(buffer_of(operand));
    }
    step.kernel = kernel_for(to_string(group), renamer.sizes, group.formula.status.has_value(),
                             [&] { return schedule::variants(group, target_); });
    add_step(std::move(step), results_read_.at(id));
  }

  void add_custom(NodeId id) {
    const graph::Custom& call = *graph_[id].as<graph::Custom>();
    plan::Step step{.sizes = call.sizes, .needed = 0};
    for (const NodeId operand : graph_[id].operands) {
      step.buffers.push_back(buffer_of(operand));
    }
    for (const plan::BufferId output : result_buffers(id)) {
      step.buffers.push_back(output);
      step.needed = sym::any_of({step.needed, less(0, plan_.buffers[output].count)});
    }

    HandWritten written = hand_written(call, target_);
    step.kernel = kernel_for(call.operation->text, written.sizes, false,
                             [] { return std::vector<schedule::Variant>{{"hand-written", 1}}; });
    hand_written_.emplace(step.kernel, std::move(written.code));
    std::ranges::copy(written.requirements, std::back_inserter(plan_.requirements));
    add_step(std::move(step), results_read_.at(id));
  }

  const graph::Graph& graph_;
  const fusion::Partition& partition_;
  const device::Target& target_;

  const std::vector<schedule::Precision> precisions_ =
      fusion::decide_precisions(graph_, partition_.stored);
  const std::vector<bool> foldable_ = find_foldable();

  plan::Plan plan_;
  std::vector<std::vector<schedule::Variant>> variants_;
  std::map<int, plan::Code> hand_written_;
  std::vector<std::map<NodeId, plan::BufferId>> results_;
  /// The Result nodes of each node that has results.
  std::unordered_map<NodeId, std::vector<NodeId>> results_read_;
  /// For each node, its buffer or else -1.
  std::vector<plan::BufferId> buffers_;
  std::unordered_map<std::string, int> kernels_;
  /// The keys of chains that have no variants.
  std::unordered_set<std::string> declined_;
  /// By their steps.
  std::map<std::size_t, Grouped> groups_;
  std::vector<Shortcut> shortcuts_;
  /// Each symbol that the inputs bind, and its twin with all that the guards say of it.
  std::unordered_map<Expr, Expr> symbols_;
};

}  // namespace

Planned make_plan(const graph::Graph& graph, const fusion::Partition& partition,
                  const device::Target& target) {
  return Planner(graph, partition, target).run();
}

}  // namespace braze::compiler
