// From a plan and a call's numbers to a launch list: which variants, and where each buffer lies.
#pragma once

#include <deque>

#include "runtime/arena.h"
#include "runtime/executable.h"

namespace braze::runtime {

class Executable::Lister {
 public:
  Lister(const Executable& executable, std::vector<std::int64_t> numbers,
         std::span<const int> alignments, const Listing& listing);

  LaunchList run() &&;

 private:
  /// A kernel at certain sizes. The layers of a model have most of them in common.
  struct Choice {
    /// The first step that has it.
    const plan::Step* step;
    const Kernel* kernel;
    std::vector<std::int64_t> sizes;
    std::vector<Variant*> candidates = {};
    /// For each of the kernel's variants.
    std::vector<std::int64_t> estimated_times = {};
    Variant* chosen = nullptr;
    bool is_made = false;

    /// The variant whose commands follow, with no buffers yet.
    const Variant* prepared = nullptr;
    std::vector<Command> commands = {};
    std::vector<std::size_t> scratch_bytes = {};
    std::size_t position = 0;
  };

  /// A step that has work to do in this call.
  struct Task {
    std::size_t step;
    Choice* choice;
    bool is_copy = false;
    bool is_left_out = false;
  };

  void add_task(std::size_t position);
  /// Whether the caller's buffers of that kind among these are.
  bool are_aligned(std::span<const plan::BufferId> buffers, plan::Buffer::Kind kind);
  Choice& choice_for(const plan::Step& step, std::span<const std::int64_t> sizes);

  void choose_variants(Variants policy);
  /// Those that will serve until better variants are compiled, while other threads build these.
  void warm_up_libraries(std::vector<Variant*> missing) const;
  /// Returns the variants that the choice is waiting for.
  std::vector<Variant*> try_to_choose(bool may_fall_back);
  void choose(Choice& choice, bool may_fall_back);
  Variant* best_candidate(Choice& choice, bool may_fall_back);
  /// To serve while the first candidate compiles. Null if there is none.
  static Variant* best_at_hand(const Choice& choice);

  void put_fastest_first(Tune mode);
  /// Null if none of its candidates fits the device.
  Variant* fastest(Choice choice, const std::vector<int>& size_class, Tune mode) const;
  /// Of its chosen variant, on memory of its own. Nothing if its library declines. One that is far
  /// slower than `rival` is not timed closely.
  std::optional<double> seconds_of(Choice choice, std::optional<double> rival) const;

  void list_outputs();
  void list_commands();
  void write_over_dying(const Task& task, std::span<const Task*> last_use);
  std::size_t take_room(std::size_t bytes);
  Location locate(plan::BufferId id);
  /// Of those that the chosen variant takes. The others get no memory.
  void locate_buffers(std::span<const plan::BufferId> ids, const Choice& choice,
                      std::vector<Location>& buffers);
  template <typename Item>
  std::span<const Item> keep(const std::vector<Item>& items);
  /// Of the chosen variant, which is ready. False if its library declines the sizes.
  bool prepare_commands(Choice& choice);
  KernelLaunch prepare_launch(const plan::Step& step, const plan::Code::Launch& code,
                              const device::Function& function, const std::int64_t*& number);
  /// Those at these positions, in the list's memory as `all` are.
  std::span<const Location> pick(std::span<const Location> all, std::span<const int> positions);
  /// It adds the status and the scratch to `buffers`, and gives them all in the list's memory.
  std::span<const Location> add_commands(const Choice& choice, bool is_copy,
                                         std::vector<Location>& buffers);

  const Executable& executable_;
  const plan::Plan& plan_;
  const std::vector<std::int64_t> numbers_;
  const std::span<const int> alignments_;
  const Listing listing_;
  bool compiles_in_background_ = false;
  const std::size_t workspace_;

  /// For each buffer: itself, or the one of which it would be a copy.
  std::vector<plan::BufferId> shared_;
  std::vector<Task> tasks_;
  std::deque<Choice> choices_;
  /// For each kernel.
  std::vector<std::vector<Choice*>> known_;
  std::vector<std::int64_t> sizes_;
  /// The best variants, of those that this call does without.
  std::vector<Variant*> postponed_;

  Arena arena_;
  /// For each temporary that is live.
  std::vector<std::optional<std::size_t>> offsets_;
  LaunchList list_;
};

}  // namespace braze::runtime
