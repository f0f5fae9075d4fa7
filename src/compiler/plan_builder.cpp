#include "compiler/plan_builder.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <utility>

#include "base/format.h"
#include "base/log.h"
#include "compiler/compile.h"
#include "fusion/precision.h"
#include "symbolic/facts.h"

namespace braze::compiler {

using graph::NodeId;
using sym::Expr;

/// A model has a few dozen anchors, so more would have one each.
constexpr unsigned most_threads = 16;

Expr Renamer::operator()(const Expr& expr) {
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

void Renamer::add_tag(const plan::IndexChecks& checks) {
  sizes.push_back(schedule::check_tag());
  originals.emplace_back(checks.tag);
}

PlanBuilder::PlanBuilder(const graph::Graph& graph, const fusion::Partition& partition,
                         const device::Target& target)
    : graph(graph),
      partition(partition),
      target(target),
      precisions(fusion::decide_precisions(graph, partition.stored)),
      buffers_(graph.nodes.size(), -1) {
  planned.plan.inputs = signature_of(graph);
  planned.plan.guards = graph.guards;
  planned.plan.requirements = graph.requirements;
  add_ports();
}

void PlanBuilder::add_ports() {
  const sym::Facts facts(all_of(graph.guards));
  const auto declare = [&](const Expr& expr) {
    for (const Expr& symbol : symbols_of(expr)) {
      const std::int64_t divisor = std::max<std::int64_t>(facts.divisor(symbol), 1);
      symbols_[symbol] =
          sym::symbol(symbol.name(), intersection(facts.bounds(symbol), symbol.bounds()), divisor);
    }
  };

  for (int port = 0; port < std::ssize(graph.inputs); ++port) {
    const graph::InputPort& input = graph.inputs[port];
    add_buffer(input.node, plan::Buffer::Kind::input, port);
    std::ranges::for_each(input.shape, declare);
    std::ranges::for_each(input.values, declare);
    std::ranges::for_each(strides_of(input.node), declare);
  }
  for (int port = 0; port < std::ssize(graph.outputs); ++port) {
    const auto& [name, node, length] = graph.outputs[port];
    const plan::BufferId buffer =
        add_buffer(fusion::source_of(graph, node), plan::Buffer::Kind::output, port);
    planned.plan.outputs.push_back({name, buffer, graph[node].shape, {}, length});
  }
}

plan::BufferId PlanBuilder::add_buffer(NodeId id, plan::Buffer::Kind kind, int port) {
  const graph::Node& node = graph[id];
  const auto* constant = node.as<graph::Constant>();
  planned.plan.buffers.push_back({kind, node.type, product(node.shape), port,
                                  constant != nullptr ? constant->data : SharedBytes()});
  return buffers_[id] = static_cast<plan::BufferId>(planned.plan.buffers.size() - 1);
}

plan::BufferId PlanBuilder::buffer_of(NodeId id) {
  id = fusion::source_of(graph, id);
  if (buffers_[id] >= 0) {
    return buffers_[id];
  }
  if (!fusion::is_constant(graph, id)) {
    return add_buffer(id, plan::Buffer::Kind::temporary);
  }

  const graph::Node& node = graph[id];
  const plan::BufferId buffer = add_buffer(id, plan::Buffer::Kind::constant);
  if (const auto* concat = node.as<graph::Concat>()) {
    const Expr runs = product(std::span(node.shape).first(concat->axis));
    plan::LoadStep step{plan::LoadStep::Interleaving{runs.value()}, buffer, {}};
    for (const NodeId operand : node.operands) {
      step.operands.push_back(buffer_of(operand));
    }
    planned.plan.load_steps.push_back(std::move(step));
  }
  return buffer;
}

std::vector<Expr> PlanBuilder::strides_of(NodeId id) {
  std::vector<Expr> strides;
  if (graph[id].as<graph::Input>() != nullptr) {
    for (int axis = 0; axis < std::ssize(graph[id].shape); ++axis) {
      strides.push_back(plan::stride(planned.plan.buffers[buffer_of(id)].port, axis));
    }
  }
  return strides;
}

int PlanBuilder::add_kernel(const std::string& key, std::vector<Expr> sizes, bool checks_indices) {
  sizes.insert(sizes.end(), {schedule::aligned_inputs(), schedule::aligned_outputs()});
  planned.plan.kernels.push_back({std::move(sizes), {}, checks_indices});
  planned.variants.emplace_back();
  return kernels_[key] = static_cast<int>(planned.variants.size()) - 1;
}

void PlanBuilder::describe_variants(const std::string& key) {
  const int number = kernels_.at(key);
  plan::Kernel& kernel = planned.plan.kernels[number];
  for (const schedule::Variant& variant : planned.variants[number]) {
    kernel.variants.push_back({variant.name, variant.condition, variant.library,
                               variant.is_fallback, variant.is_slow_to_compile,
                               variant.estimated_time});
  }
  if (dumping()) {
    dump_stage("group", "txt", key + join(kernel.variants, "", [](const plan::Variant& variant) {
                                 return braze::format("{} if {}\n", variant.name,
                                                      variant.condition);
                               }));
  }
}

int PlanBuilder::kernel_for(const std::string& key, std::vector<Expr> sizes, bool checks_indices,
                            const MakeVariants& make_variants) {
  if (!has_kernel(key)) {
    const int kernel = add_kernel(key, std::move(sizes), checks_indices);
    planned.variants[kernel] = make_variants();
    describe_variants(key);
  }
  return kernels_.at(key);
}

int PlanBuilder::unfinished_kernel_for(const std::string& key, std::vector<Expr> sizes,
                                       MakeVariants make_variants) {
  if (!has_kernel(key)) {
    add_kernel(key, std::move(sizes), /*checks_indices=*/false);
    unfinished_.emplace_back(key, std::move(make_variants));
  }
  return kernels_.at(key);
}

void PlanBuilder::finish_kernels() {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < unfinished_.size(); i = next++) {
      planned.variants[kernels_.at(unfinished_[i].first)] = unfinished_[i].second();
    }
  };

  std::vector<std::future<void>> others;
  while (others.size() + 1 < unfinished_.size() &&
         others.size() + 1 < std::min(std::thread::hardware_concurrency(), most_threads)) {
    others.push_back(std::async(work));
  }
  work();
  std::ranges::for_each(others, [](std::future<void>& other) { other.get(); });

  for (const auto& [key, make_variants] : std::exchange(unfinished_, {})) {
    describe_variants(key);
  }
}

schedule::Memory PlanBuilder::memory_for(const schedule::Group& group, bool strided) {
  return {[this, &group](NodeId id) {
            return partition.stored[id] &&
                   std::ranges::count(group.outputs, id, &schedule::Group::Output::node) == 0;
          },
          [this, strided](NodeId id) { return strided ? strides_of(id) : std::vector<Expr>(); }};
}

schedule::Inlined PlanBuilder::inline_group(const schedule::Group& group, bool strided,
                                            const std::vector<NodeId>& buffers) {
  return schedule::inline_group(graph, precisions, group, memory_for(group, strided), buffers);
}

plan::Step PlanBuilder::step_over(const std::vector<NodeId>& nodes, std::vector<Expr> sizes) {
  plan::Step step{.sizes = std::move(sizes)};
  std::vector<Expr> are_dense;
  for (const NodeId node : nodes) {
    step.buffers.push_back(buffer_of(node));
    if (!strides_of(node).empty()) {
      are_dense.push_back(equal(plan::is_dense(planned.plan.buffers[step.buffers.back()].port), 1));
    }
  }
  step.sizes.push_back(all_of(are_dense));
  return step;
}

Expr PlanBuilder::has_work(const schedule::Group& group) const {
  std::vector<Expr> filled;
  filled.reserve(group.outputs.size());
  for (const schedule::Group::Output& output : group.outputs) {
    filled.push_back(less(0, product(graph[output.node].shape)));
  }
  return group.scatters ? less(0, product(group.domain)) : any_of(filled);
}

void PlanBuilder::share_buffers(std::span<schedule::Formula> formulas,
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

std::vector<DType> PlanBuilder::types_of(const std::vector<NodeId>& nodes) const {
  std::vector<DType> types;
  std::ranges::transform(nodes, std::back_inserter(types),
                         [&](NodeId id) { return graph[id].type; });
  return types;
}

}  // namespace braze::compiler
