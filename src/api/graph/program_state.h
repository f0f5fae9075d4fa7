#pragma once

#include <atomic>
#include <mutex>

#include "braze/program.h"
#include "graph/graph.h"
#include "runtime/dispatcher.h"

namespace braze {

struct Program::State {
  Device device;
  runtime::Dispatcher dispatcher;
  std::size_t operation_count;
  /// A model whose shapes depend on an input's values has them as its file declares them.
  std::vector<Port> outputs = {};
  std::atomic<std::size_t> kernel_count = 0;

  /// The status of all calls that fail late: pinned host memory, which kernels write directly.
  std::once_flag late_status_made = {};
  std::optional<Tensor> late_status = {};
};

/// The graph for calls like the sample, or with none, for the most likely call if there is one.
using GraphSource = std::function<std::optional<graph::Graph>(const graph::Sample*)>;

/// `signature` has the inputs of every graph that `source` gives.
Program make_program(const graph::Graph& signature, const std::vector<Port>& declared_outputs,
                     std::size_t operation_count, const GraphSource& source, const Device& device);
Program make_program(const graph::Graph& graph, const Device& device);

}  // namespace braze
