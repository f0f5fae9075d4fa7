#include "compiler/planner.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/overloaded.h"
#include "compiler/compile.h"
#include "compiler/custom.h"
#include "compiler/in_place.h"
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

  std::vector<Expr> sizes;
  /// The graph's symbol for each.
  std::vector<Expr> originals;

 private:
  const std::unordered_map<Expr, Expr>& known_;
  sym::Substitution names_;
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
    find_replacements(plan_);
    return {std::move(plan_), std::move(variants_), std::move(hand_written_), std::move(results_)};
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
    latest_group_.reset();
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
                                   variant.is_fallback, variant.is_slow_to_compile});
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

  /// A step that runs some formulas over these nodes.
  plan::Step step_for(const std::string& kind, std::span<schedule::Formula> formulas,
                      const std::vector<NodeId>& nodes,
                      const std::function<std::vector<schedule::Variant>()>& make_variants) {
    Renamer renamer(symbols_);
    std::ranges::for_each(formulas,
                          [&](auto& formula) { map_expressions(formula, std::ref(renamer)); });
    std::ranges::for_each(formulas, [&](auto& formula) { formula.sizes = renamer.sizes; });

    plan::Step step = step_over(nodes, std::move(renamer.originals));
    renamer.sizes.push_back(schedule::dense_flag());
    step.kernel = kernel_for(kind + join(formulas, "\n"), renamer.sizes,
                             formulas[0].status.has_value(), make_variants);
    return step;
  }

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

      plan::Step step = step_for("horizontal fusion\n", formulas, nodes,
                                 [&] { return schedule::joint_variants(formulas, target_); });
      step.replaces = static_cast<int>(horizontal.size());
      if (!plan_.kernels[step.kernel].variants.empty()) {
        add_step(std::move(step), results_of(horizontal));
      }
    }
    for (const schedule::Group& group : horizontal) {
      if (group.anchor) {
        const std::optional<schedule::Group> before = latest_group_;
        add_anchored_group(group);
        if (takes_chains(*schedule::anchor_of(graph_, *group.anchor), graph_[*group.anchor].type,
                         target_) &&
            (!before || !add_chain(group, &*before))) {
          add_chain(group, nullptr);
        }
      } else {
        add_group(group);
        latest_group_ = horizontal.size() == 1 ? std::optional(group) : std::nullopt;
      }
    }
  }

  /// Whether it lets a caller update a tensor in place, which a shortcut before it would prevent.
  bool can_update(const plan::Step& step) const {
    return std::ranges::any_of(step.overwritable, [&](const std::pair<int, int>& pair) {
      return plan_.buffers[step.buffers[pair.first]].kind == plan::Buffer::Kind::output &&
             plan_.buffers[step.buffers[pair.second]].kind == plan::Buffer::Kind::input;
    });
  }

  /// Puts a shortcut before the latest step, which is the anchored group's, or before the latest
  /// two if there is a prologue. Returns whether any schedule has one.
  bool add_chain(const schedule::Group& group, const schedule::Group* prologue) {
    const int replaced = prologue != nullptr ? 2 : 1;
    if (std::ranges::any_of(std::span(plan_.steps).last(replaced), [&](const plan::Step& step) {
          return step.can_share != 0 || can_update(step);
        })) {
      return false;
    }

    auto [anchored, nodes] = inline_anchored(graph_, precisions_, group, memory_for(group, false));
    schedule::Chain chain{std::move(anchored)};
    if (prologue != nullptr) {
      schedule::Inlined inlined = inline_group(*prologue, false, nodes);
      chain.prologue = std::move(inlined.formula);
      nodes = std::move(inlined.nodes);
      chain.group.buffers = types_of(nodes);
      if (!is_sound(chain)) {
        return false;
      }
    }
    for (const NodeId node : nodes) {
      chain.is_constant.push_back(fusion::is_constant(graph_, node));
    }

    Renamer renamer(symbols_);
    map_expressions(chain, std::ref(renamer));
    chain.group.sizes = renamer.sizes;
    const std::string key = to_string(chain);
    const bool is_known = kernels_.contains(key);
    std::vector<schedule::Variant> variants =
        is_known ? std::vector<schedule::Variant>() : chained_variants(chain, target_);
    if (!is_known && variants.empty()) {
      return false;
    }

    plan::Step step = step_over(nodes, std::move(renamer.originals));
    renamer.sizes.push_back(schedule::dense_flag());
    step.kernel = kernel_for(key, renamer.sizes, false, [&] { return variants; });
    step.needed = has_work(group);
    step.replaces = replaced;
    step.is_rare = !result_count(chain.group.anchor).constant();

    std::map<NodeId, plan::BufferId> results = results_.back();
    results.insert(results_.end()[-replaced].begin(), results_.end()[-replaced].end());
    results_.insert(results_.end() - replaced, std::move(results));
    plan_.steps.insert(plan_.steps.end() - replaced, std::move(step));
    return true;
  }

  void add_group(const schedule::Group& group) {
    const schedule::Inlined dense = inline_group(group, false);
    const std::vector<NodeId>& nodes = dense.nodes;

    const bool has_strides =
        std::ranges::any_of(nodes, [&](NodeId id) { return !strides_of(id).empty(); });
    std::array formulas = {dense.formula,
                           has_strides ? inline_group(group, true).formula : dense.formula};
    plan::Step step = step_for("group\n", formulas, nodes, [&] {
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
    group.formula.sizes = renamer.sizes;
    plan::Step step{.buffers = result_buffers(id), .sizes = renamer.originals, .needed = has_rows};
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
  /// That of the latest step, unless it has an anchor or a shortcut.
  std::optional<schedule::Group> latest_group_;
  /// Each symbol that the inputs bind, and its twin with all that the guards say of it.
  std::unordered_map<Expr, Expr> symbols_;
};

}  // namespace

Planned make_plan(const graph::Graph& graph, const fusion::Partition& partition,
                  const device::Target& target) {
  return Planner(graph, partition, target).run();
}

}  // namespace braze::compiler
