// The steps and kernels of one plan, as an Explanation.
#include <algorithm>
#include <set>

#include "base/format.h"
#include "graph/text/text.h"
#include "inspect/trial.h"

namespace braze::inspect {
namespace {

using graph::NodeId;

/// A larger constant is shown without its elements.
constexpr std::int64_t most_shown_elements = 8;

template <typename Operation>
bool has(const graph::Graph& graph, const Explanation::Step& step) {
  return std::ranges::any_of(
      step.operations, [&](std::size_t id) { return graph.nodes[id].as<Operation>() != nullptr; });
}

std::string kind_of(const graph::Graph& graph, const Explanation::Step& step) {
  const std::string anchor = has<graph::Matmul>(graph, step)        ? "matrix product"
                             : has<graph::Convolution>(graph, step) ? "convolution"
                             : has<graph::Window>(graph, step)      ? "sliding window"
                                                                    : "";
  if (!anchor.empty()) {
    return graph.nodes[step.results[0]].is_anchor() ? anchor : anchor + " and epilogue";
  }
  return has<graph::Attention>(graph, step)  ? "attention"
         : has<graph::Custom>(graph, step)   ? "hand-written"
         : has<graph::Scatter>(graph, step)  ? "scatter"
         : has<graph::Sort>(graph, step)     ? "sort"
         : has<graph::Suppress>(graph, step) ? "suppression"
         : has<graph::Scan>(graph, step)     ? "running total"
         : has<graph::Reduce>(graph, step)   ? "reduction"
         : step.results.empty()              ? "start of a scatter"
                                             : "pointwise";
}

class Describer {
 public:
  explicit Describer(const Trial& trial)
      : trial_(trial), graph_(trial.trace->graph), plan_(trial.compiled.plan) {
    for (const graph::Node& node : graph_.nodes) {
      in_memory_.push_back(node.as<graph::Input>() != nullptr ||
                           node.as<graph::Constant>() != nullptr);
    }
  }

  Explanation run(bool with_sources) && {
    for (const sym::Expr& guard : plan_.guards) {
      result_.guards.push_back(to_string(guard));
    }
    for (auto& [name, definition, type] : graph::lines_of(graph_, most_shown_elements)) {
      const std::vector<NodeId>& operands = graph_.nodes[result_.operations.size()].operands;
      result_.operations.push_back({name, definition, type, {operands.begin(), operands.end()}});
    }
    for (int kernel = 0; kernel < std::ssize(plan_.kernels); ++kernel) {
      add_kernel(kernel, with_sources);
    }
    for (const runtime::LaunchList::Step& step : trial_.steps) {
      add_step(step, trial_.device != nullptr);
    }
    return std::move(result_);
  }

 private:
  void add_kernel(int kernel, bool with_sources) {
    std::vector<Explanation::Variant>& variants = result_.kernels.emplace_back();
    for (const plan::Variant& variant : plan_.kernels[kernel].variants) {
      const auto code = with_sources
                            ? trial_.compiled.code(kernel, static_cast<int>(variants.size()))
                            : std::nullopt;
      variants.push_back({variant.name, to_string(variant.condition)});
      if (code) {
        for (const plan::Code::Launch* launch : code->launches()) {
          variants.back().sources.push_back(launch->source.text);
        }
      }
    }
  }

  void add_step(const runtime::LaunchList::Step& listed, bool has_call) {
    Explanation::Step step = reaching(trial_.trace->results[listed.position]);
    step.kind = kind_of(graph_, step);
    step.variant = listed.variant;
    step.bytes = has_call ? bytes_of(step) : 0;
    for (const std::size_t id : step.results) {
      result_.operations[id].boundary = trial_.trace->reasons[id];
      in_memory_[id] = true;
    }

    const plan::Step& planned = plan_.steps[listed.position];
    step.kernel = planned.kernel;
    for (std::size_t i = 0; i < planned.sizes.size(); ++i) {
      step.sizes.push_back(
          format("{} = {}", plan_.kernels[planned.kernel].sizes[i], planned.sizes[i]));
    }
    result_.steps.push_back(std::move(step));
  }

  /// With all that lies between the results and what is in memory so far.
  Explanation::Step reaching(const std::map<NodeId, plan::BufferId>& results) const {
    Explanation::Step step;
    for (const auto& [id, buffer] : results) {
      step.results.push_back(id);
    }
    std::set<std::size_t> seen(step.results.begin(), step.results.end());
    for (std::vector<std::size_t> pending = step.results; !pending.empty();) {
      const graph::Node& node = graph_.nodes[pending.back()];
      pending.pop_back();
      for (const NodeId operand : node.operands) {
        if (seen.insert(operand).second && !in_memory_[operand]) {
          pending.push_back(operand);
        }
      }
    }
    for (const std::size_t id : seen) {
      (in_memory_[id] ? step.reads : step.operations).push_back(id);
    }
    return step;
  }

  /// A table is read only as far as it is looked up or sliced.
  std::int64_t bytes_of(const Explanation::Step& step) const {
    std::map<std::size_t, std::int64_t> wanted;
    for (const std::size_t id : step.operations) {
      const graph::Node& node = graph_.nodes[id];
      const bool picks = node.as<graph::Gather>() != nullptr ||
                         node.as<graph::Slice>() != nullptr ||
                         node.as<graph::GatherElements>() != nullptr;
      for (const NodeId operand : node.operands) {
        wanted[operand] += trial_.bytes_of(
            picks && operand == node.operands[0] ? static_cast<NodeId>(id) : operand);
      }
    }

    std::int64_t bytes = 0;
    for (const std::size_t id : step.reads) {
      bytes += std::min(wanted[id], trial_.bytes_of(static_cast<NodeId>(id)));
    }
    for (const std::size_t id : step.results) {
      bytes += trial_.bytes_of(static_cast<NodeId>(id));
    }
    return bytes;
  }

  const Trial& trial_;
  const graph::Graph& graph_;
  const plan::Plan& plan_;
  std::vector<bool> in_memory_;
  Explanation result_;
};

}  // namespace

Explanation describe(const Trial& trial, bool with_sources) {
  return Describer(trial).run(with_sources);
}

}  // namespace braze::inspect
