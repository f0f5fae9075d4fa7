// A plan while it is made: a buffer for each node, and one kernel for each distinct group.
#pragma once

#include <span>
#include <unordered_map>

#include "compiler/planner.h"

namespace braze::compiler {

/// Gives the graph's symbols plain names, in order of appearance, so that equal groups get equal
/// formulas and no user's name goes further.
class Renamer {
 public:
  explicit Renamer(const sym::Substitution& known) : known_(known) {}

  sym::Expr operator()(const sym::Expr& expr);
  /// For a kernel that checks indices.
  void add_tag(const plan::IndexChecks& checks);

  std::vector<sym::Expr> sizes;
  /// What each stands for in the graph.
  std::vector<sym::Expr> originals;

 private:
  const sym::Substitution& known_;
  sym::Substitution names_;
};

class PlanBuilder {
 public:
  using MakeVariants = std::function<std::vector<schedule::Variant>()>;

  /// The plan starts with the graph's ports and guards.
  PlanBuilder(const graph::Graph& graph, const fusion::Partition& partition,
              const device::Target& target);

  bool has_buffer(graph::NodeId id) const { return buffers_[id] >= 0; }
  plan::BufferId add_buffer(graph::NodeId id, plan::Buffer::Kind kind, int port = 0);
  plan::BufferId buffer_of(graph::NodeId id);

  /// A node's strides; none unless it is an input whose strides can matter.
  std::vector<sym::Expr> strides_of(graph::NodeId id);
  std::vector<DType> types_of(const std::vector<graph::NodeId>& nodes) const;

  /// It has the caller's tensors as dense, or with their strides.
  schedule::Memory memory_for(const schedule::Group& group, bool strided);
  schedule::Inlined inline_group(const schedule::Group& group, bool strided,
                                 const std::vector<graph::NodeId>& buffers = {});
  /// Gives all the nodes' buffers to each formula.
  void share_buffers(std::span<schedule::Formula> formulas,
                     const std::vector<graph::NodeId>& nodes) const;
  Renamer renamer() const { return Renamer(symbols_); }

  bool has_kernel(const std::string& key) const { return kernels_.contains(key); }
  /// The kernel that `key` describes, whose variants are made only if the kernel is new.
  int kernel_for(const std::string& key, std::vector<sym::Expr> sizes, bool checks_indices,
                 const MakeVariants& make_variants);
  /// The same, but it has no variants before `finish_kernels`, which makes those of many kernels at
  /// once: a matmul's rules take milliseconds.
  int unfinished_kernel_for(const std::string& key, std::vector<sym::Expr> sizes,
                            MakeVariants make_variants);
  void finish_kernels();

  /// With no kernel yet. A last size is added, which says whether the nodes are all dense.
  plan::Step step_over(const std::vector<graph::NodeId>& nodes, std::vector<sym::Expr> sizes);
  sym::Expr has_work(const schedule::Group& group) const;

  const graph::Graph& graph;
  const fusion::Partition& partition;
  const device::Target& target;
  const std::vector<schedule::Precision> precisions;
  Planned planned;

 private:
  void add_ports();
  /// With no variants. Its key must be new.
  int add_kernel(const std::string& key, std::vector<sym::Expr> sizes, bool checks_indices);
  void describe_variants(const std::string& key);

  /// For each node, its buffer or else -1.
  std::vector<plan::BufferId> buffers_;
  std::unordered_map<std::string, int> kernels_;
  /// With their keys.
  std::vector<std::pair<std::string, MakeVariants>> unfinished_;
  /// Each symbol that the inputs bind, and its twin with all that the guards say of it.
  sym::Substitution symbols_;
};

}  // namespace braze::compiler
