// A program on a device: its plans, those of the routines inside them, and how calls run them.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "runtime/call.h"
#include "runtime/dispatcher.h"
#include "runtime/replays.h"

namespace braze::runtime {

/// A routine on a device. Any thread may use it.
class Callee {
 public:
  /// It starts with the routine's plans, or with none, with its likely one.
  Callee(plan::RoutinePointer routine, jit::Context& context, const Dispatcher* sibling);

  Dispatcher& dispatcher() { return dispatcher_; }
  /// Itself, or the one for these tensors' types and ranks.
  Callee& overload_for(std::span<const device::TensorView> tensors);
  /// Its routine, with the plans and the overloads that it has now.
  plan::Routine snapshot();

 private:
  const plan::RoutinePointer routine_;
  jit::Context& context_;
  Dispatcher dispatcher_;

  std::mutex mutex_;
  std::vector<std::unique_ptr<Callee>> overloads_;
};

/// Any thread may use it.
class Program {
 public:
  /// It starts with the routine's plans, if any. With a `sibling`, the two have its options, and
  /// one copy of each constant.
  Program(plan::Routine routine, std::vector<plan::Port> outputs, jit::Context& context,
          const Program* sibling = nullptr, const Options& settings = options());

  jit::Context& context() const { return context_; }
  const plan::Signature& inputs() const { return dispatcher_.signature(); }
  const std::vector<plan::Port>& outputs() const { return outputs_; }
  Dispatcher& dispatcher() { return dispatcher_; }
  /// The most that its calls are to use on a CPU, or 0. Siblings share it.
  std::atomic<int>& threads() const { return *threads_; }
  /// The launches and library calls of the latest call, or before the first, of a typical one.
  std::size_t kernel_count() const { return kernel_count_; }

  /// Queues the work. A plan with control waits for what it must read, and for its indices to be
  /// checked.
  std::shared_ptr<const LaunchList> call(const Call& call, Memory& memory);
  /// The same on memory of its own. It waits to check any indices.
  std::vector<device::TensorView> run(device::Stream& stream, std::span<const Argument> inputs,
                                      const CallMode& mode);
  /// What a call with aligned outputs would launch once every compile has finished.
  std::shared_ptr<const LaunchList> settled_list(std::span<const Argument> inputs);

  /// Shared by all the plans that have such a routine.
  std::shared_ptr<Callee> callee_for(const plan::RoutinePointer& routine);
  /// Null unless it has been started.
  std::shared_ptr<Callee> find_callee(const plan::Routine& routine);
  /// The plans that it has now, each before those of its routines, which this starts.
  std::vector<std::shared_ptr<const Executable>> executables();

 private:
  friend class Session;

  jit::Context& context_;
  Dispatcher dispatcher_;
  const std::vector<plan::Port> outputs_;
  const std::uint64_t workspace_limit_;
  const std::shared_ptr<std::atomic<int>> threads_;
  Replays replays_;
  std::atomic<std::size_t> kernel_count_ = 0;
  const std::uint64_t seed_;
  std::atomic<std::uint64_t> seeds_given_ = 0;

  std::mutex mutex_;
  /// By Routine::identity.
  std::map<const void*, std::weak_ptr<Callee>> callees_;
};

/// One call of a program, with all the calls of routines inside it.
class Session {
 public:
  Session(Program& program, device::Stream& stream, const CallMode& mode)
      : program_(program), stream_(stream), mode_(mode), is_captured_(stream.capturing()) {}

  Program& program() const { return program_; }
  device::Device& device() const { return program_.context_.device(); }
  device::Stream& stream() const { return stream_; }
  const CallMode& mode() const { return mode_; }

  /// `sizes` are for its first input. Its results are dense, and nothing else has them, but
  /// that it may write one into the tensor that `states` has for it.
  std::vector<device::TensorView> call(Callee& callee, std::span<const std::int64_t> sizes,
                                       std::vector<device::TensorView> tensors,
                                       std::size_t output_count,
                                       std::span<const device::TensorView* const> states = {},
                                       const Unrolling* unrolling = nullptr);
  /// What such a call would launch.
  std::shared_ptr<const LaunchList> list_of(Callee& callee, std::span<const std::int64_t> sizes,
                                            std::span<const device::TensorView> tensors,
                                            std::size_t output_count);
  /// Waits for the elements of a small tensor.
  std::vector<std::int64_t> read(const device::TensorView& tensor) const;

  /// The result of a graph::NewSeed.
  device::TensorView new_seed(std::optional<std::int64_t> origin);

  device::TensorView allocate(DType type, const Extents& shape) const {
    return empty(device(), stream_, type, shape);
  }
  device::TensorView copy_of(const device::TensorView& tensor) const;

 private:
  friend class Program;
  class Invocation;
  class OwnMemory;

  /// Gives the list, and unless its plan has control, runs it.
  std::shared_ptr<const LaunchList> start(Dispatcher& dispatcher, std::span<const Argument> inputs,
                                          std::vector<device::TensorView>& outputs,
                                          std::span<const device::TensorView* const> supplied = {},
                                          const Unrolling* unrolling = nullptr);
  std::vector<device::TensorView> follow(const LaunchList& list,
                                         std::vector<device::TensorView> inputs,
                                         std::span<const device::TensorView* const> states = {});
  /// Before anything that waits for the stream.
  void refuse_if_captured() const;

  Program& program_;
  device::Stream& stream_;
  const CallMode& mode_;
  const bool is_captured_;
  std::size_t kernel_count_ = 0;
  std::uint64_t seeds_given_ = 0;
};

/// The steps that run in a call whose inputs are dense and not empty, as LaunchList::steps has
/// them.
std::vector<std::size_t> typical_steps(const plan::Plan& plan);

}  // namespace braze::runtime
