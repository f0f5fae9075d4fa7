// What lies behind the public classes of braze/program.h.
#pragma once

#include "braze/program.h"
#include "model/program.h"

namespace braze {

struct Program::State : model::Program {
  using model::Program::Program;

  std::mutex selecting;
  /// The latest last.
  std::vector<std::pair<Selection, braze::Program>> selections;
};

struct ProgramAccess {
  static Program::State& state(const Program& program) { return *program.state_; }
};

Program make_program(const std::shared_ptr<const model::Source>& source, const Device& device,
                     model::Plans plans);
Program make_program(const std::shared_ptr<const model::Source>& source, const Device& device);
Program make_program(const graph::Graph& graph, const Device& device);

/// Throws unless there is a tensor for each input, and no other.
std::vector<Tensor> in_order(const Tensors& inputs, const plan::Signature& signature);

/// The elements of an input that holds sizes.
std::vector<std::int64_t> sizes_in(const Tensor& tensor);

/// Where a call's work is queued.
Stream stream_for(const Device& device, std::span<const Tensor> inputs, const CallOptions& options);

struct Called {
  std::vector<Tensor> outputs;
  std::shared_ptr<const runtime::LaunchList> list;
};

/// What only Braze's own callers can say about a call.
struct InnerOptions {
  /// For a first input that is no tensor.
  std::span<const std::int64_t> sizes = {};
  /// If not null, a status that is clear, in place of a new one.
  const Tensor* status = nullptr;
  /// As in runtime::Call.
  bool is_dry_run = false;
};

Called call_program(runtime::Program& program, std::span<const Tensor> inputs,
                    const CallOptions& options, const InnerOptions& inner = {});

}  // namespace braze
