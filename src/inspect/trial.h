// A plan without control that was made with a trace, and one call of it, a step at a time.
#pragma once

#include "braze/explanation.h"
#include "compiler/compile.h"
#include "model/source.h"
#include "runtime/call.h"

namespace braze::inspect {

/// The note of such a plan.
using TracePointer = std::shared_ptr<const compiler::Trace>;

inline TracePointer trace_of(const std::any& note) {
  return std::any_cast<TracePointer>(note);
}

/// The values that the inputs give the symbols.
graph::Sample sizes_of(const plan::Signature& signature, std::span<const runtime::Argument> inputs);

class Trial {
 public:
  /// With no call, it has the steps of a typical one.
  explicit Trial(plan::Compiled planned);
  /// The list and the inputs must outlive it. It runs on the default stream, with outputs of its
  /// own.
  Trial(const runtime::LaunchList& list, std::span<const runtime::Argument> given,
        device::Device& on);

  const plan::Compiled compiled;
  const TracePointer trace;
  /// Those that run.
  std::vector<runtime::LaunchList::Step> steps;

  /// Of the call. The device is null if there is none.
  device::Device* const device = nullptr;
  const std::span<const runtime::Argument> inputs;
  const graph::Sample sizes;

  /// Queues one of `steps`. All before it must have run since it last did.
  void run(std::size_t step) const;
  /// The elements of one of the results of the step that has just run.
  std::string read(std::size_t step, graph::NodeId result) const;
  std::int64_t bytes_of(graph::NodeId node) const;

 private:
  const runtime::LaunchList* list_ = nullptr;
  std::vector<device::TensorView> tensors_;
  std::vector<device::BufferRef> bases_;
};

/// With the source of every variant, if asked.
Explanation describe(const Trial& trial, bool with_sources);

/// Fills in the differences of an explanation that has the trial's steps.
void check_steps(const Trial& trial, Explanation& explanation);

/// Explanation::errors, for the outputs of a call of the whole model.
std::map<std::string, double> output_errors(const model::Source& source,
                                            const plan::Signature& signature,
                                            std::span<const runtime::Argument> inputs,
                                            std::span<const device::TensorView> outputs,
                                            device::Device& device);

}  // namespace braze::inspect
