// Running a model that is no straight line (onnx/flow.h). Each stage is a program of its own, and
// the host takes the branches and counts the steps between them.
#pragma once

#include "api/graph/program_state.h"

namespace braze {

/// The model must have a flow. A stage is compiled when a call first reaches it.
std::shared_ptr<Stages> stages_of(const onnx::Model& model, const Device& device);

/// Program::call, for a program that has stages.
std::vector<Tensor> call_in_stages(Program::State& program, std::span<const Tensor> inputs,
                                   const CallOptions& options);

}  // namespace braze
