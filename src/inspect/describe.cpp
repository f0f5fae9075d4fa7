// The steps and kernels of one plan, as an Explanation.
#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/overloaded.h"
#include "graph/attention.h"
#include "graph/text/text.h"
#include "graph/views.h"
#include "inspect/trial.h"
#include "schedule/formula/formula.h"
#include "symbolic/tape.h"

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
  const std::string anchor = has<graph::Matmul>(graph, step)        ? "matmul"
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
         : has<graph::Scan>(graph, step)     ? "scan"
         : has<graph::Reduce>(graph, step)   ? "reduction"
                                             : "pointwise";
}

/// How much a node says about where a step's time goes: the lower, the more.
int prominence(const graph::Node& node) {
  if (node.is_anchor() || !node.results.empty()) {
    return 0;
  }
  return is_view(node) ? 3 : node.as<graph::Pointwise>() != nullptr ? 2 : 1;
}

std::vector<std::string> provenance_of(const graph::Graph& graph, const Explanation::Step& step) {
  // Nodes that stand for a number or spread one are shared by all who use that number.
  std::vector<std::size_t> nodes = step.operations;
  std::erase_if(nodes, [&](std::size_t id) {
    const graph::Node& node = graph.nodes[id];
    const bool is_shared = node.operands.empty() || node.as<graph::Broadcast>() != nullptr ||
                           node.as<graph::Reshape>() != nullptr;
    return node.provenance.empty() || (is_shared && std::ranges::count(step.results, id) == 0);
  });
  // A copy that the compiler has added is on account of what it copies.
  if (nodes.empty()) {
    std::ranges::merge(step.operations, step.reads, std::back_inserter(nodes));
  }
  std::ranges::sort(nodes, {},
                    [&](std::size_t id) { return std::pair(prominence(graph.nodes[id]), id); });

  std::vector<std::string> names;
  for (const std::size_t id : nodes) {
    for (const std::string& name : graph.nodes[id].provenance.names()) {
      if (std::ranges::count(names, name) == 0) {
        names.push_back(name);
      }
    }
  }
  return names;
}

/// Of the nodes that do many for each element. Attention's include those that a mask saves.
sym::Expr multiplications_of(const graph::Graph& graph, const graph::Node& node) {
  const auto shape_of = [&](int operand) { return std::span(graph[node.operands[operand]].shape); };
  return match(
      node.operation,
      [&](const graph::Matmul& matmul) {
        return product(node.shape) * shape_of(0).end()[matmul.a_transposed ? -2 : -1];
      },
      [&](const graph::Convolution& window) {
        return product(window.transposed ? shape_of(0) : node.shape) *
               product(shape_of(1).subspan(1));
      },
      [&](const graph::Window& window) {
        return product(window.transposed ? shape_of(0) : node.shape) * product(window.kernel);
      },
      [](const graph::Attention& attention) {
        const graph::AttentionLayout& layout = attention.operation->layout;
        std::int64_t depth = 0;
        std::ranges::for_each(layout.products, [&](const auto& each) { depth += each.rows.size; });
        std::ranges::for_each(layout.values, [&](const auto& each) { depth += each.size; });
        return product(layout.scores()) * depth;
      },
      [](const auto&) { return sym::Expr(0); });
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
      // A tile's condition compares its estimate with all the others', which would fill pages.
      variants.push_back({variant.name, variant.estimated_time != 0
                                            ? "it fits and is estimated to be the fastest"
                                            : to_string(variant.condition)});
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
    step.provenance = provenance_of(graph_, step);
    if (has_call) {
      step.bytes = bytes_of(step);
      count_flops(step);
    }
    for (const std::size_t id : step.results) {
      result_.operations[id].boundary = trial_.trace->reasons[id];
      in_memory_[id] = true;
    }

    const plan::Step& planned = plan_.steps[listed.position];
    if (step.results.empty()) {
      describe_start(step, planned.buffers[0], has_call);
    }
    step.kernel = planned.kernel;
    for (std::size_t i = 0; i < planned.sizes.size(); ++i) {
      if (const sym::Expr& size = plan_.kernels[planned.kernel].sizes[i];
          size != schedule::check_tag()) {
        step.sizes.push_back(format("{} = {}", size, planned.sizes[i]));
      }
    }
    result_.steps.push_back(std::move(step));
  }

  /// It completes no node, but writes to a later step's buffer: a scatter's data, or a join's part.
  void describe_start(Explanation::Step& step, plan::BufferId written, bool has_call) const {
    for (const std::map<NodeId, plan::BufferId>& results : trial_.trace->results) {
      for (const auto& [id, buffer] : results) {
        if (buffer == written) {
          const std::span names = graph_[id].provenance.names();
          step.provenance.assign(names.begin(), names.end());
          const bool scatters = graph_[id].as<graph::Scatter>() != nullptr;
          step.kind = scatters ? "start of a scatter" : "attention";
          step.bytes = has_call && scatters ? 2 * trial_.bytes_of(id) : 0;
        }
      }
    }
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

  void count_flops(Explanation::Step& step) const {
    for (const std::size_t id : step.operations) {
      const graph::Node& node = graph_.nodes[id];
      if (const sym::Expr count = multiplications_of(graph_, node); count != 0) {
        step.flops += 2 * evaluate(count, trial_.sizes);
        step.operand_type = graph_[node.operands[0]].type;
      }
    }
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
