// From a plan and a call's numbers to a launch list: which variants, and where each buffer lies.
#pragma once

#include "runtime/arena.h"
#include "runtime/executable.h"

namespace braze::runtime {

class Executable::Lister {
 public:
  Lister(const Executable& executable, std::vector<std::int64_t> numbers,
         std::span<const int> alignments);

  LaunchList run(Variants policy, Tune tune) &&;

 private:
  /// A step that has work to do in this call.
  struct Task {
    std::size_t step;
    /// Those it writes first, each as the buffer that it shares, if any.
    std::vector<plan::BufferId> buffers;
    /// Null unless a library does it.
    std::shared_ptr<const device::Convolver::Plan> convolution = nullptr;
    /// A library's task has none of these.
    const Kernel* kernel = nullptr;
    std::vector<std::int64_t> sizes;
    std::vector<Variant*> candidates;
    Variant* chosen = nullptr;
    /// As in plan::KernelStep.
    std::size_t replaces = 0;
    bool is_copy = false;
    bool is_epilogue = false;
    bool is_left_out = false;
  };

  std::span<const std::int64_t> numbers_of(std::size_t step) const;
  void add_task(std::size_t step, const plan::KernelStep& kernel);
  void add_task(std::size_t step, const plan::MatmulStep& product);
  std::shared_ptr<const device::Convolver::Plan> plan_convolution(
      std::size_t step, const plan::KernelStep& kernel) const;

  void choose_variants(Variants policy);
  /// Returns the variants that the choice is waiting for.
  std::vector<Variant*> try_to_choose(bool may_stand_in);
  void choose(Task& task, bool may_stand_in);

  void put_fastest_first(Tune mode);
  /// Null if none of its candidates fits the device.
  Variant* fastest(Task task, const std::vector<int>& size_class, Tune mode) const;
  /// Of its chosen variant, on memory of its own.
  double seconds_of(const Task& task) const;

  void list_outputs();
  void list_commands();
  void note_step(const Task& task);
  Location locate(plan::BufferId id);
  void list_launches(const Task& task, std::vector<Location> buffers);
  void list_product(const Task& task, std::span<const Location> buffers);

  const Executable& executable_;
  const plan::Plan& plan_;
  const std::vector<std::int64_t> numbers_;
  const std::span<const int> alignments_;
  const std::size_t workspace_;

  /// For each buffer: itself, or the one of which it would be a copy.
  std::vector<plan::BufferId> shared_;
  std::vector<Task> tasks_;

  Arena arena_;
  /// For each temporary that is live.
  std::vector<std::optional<std::size_t>> offsets_;
  LaunchList list_;
};

}  // namespace braze::runtime
