// A plan with one call's sizes filled in: all that is left to do is to add addresses and launch.
#pragma once

#include <cstdint>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/log.h"
#include "device/library.h"
#include "plan/plan.h"

namespace braze::runtime {

/// A place in a constant, or else in one of a call's buffers: its inputs, its outputs, the
/// workspace and the status, in that order.
struct Location {
  const device::Buffer* constant = nullptr;
  std::size_t base = 0;
  std::size_t offset = 0;
  /// Only for a dumped launch's reproducer.
  DType type = u8;
};

struct KernelLaunch {
  struct Size {
    /// The low bytes are passed.
    std::int64_t value;
    std::size_t bytes;
  };

  const plan::Code::Launch* code;
  const device::Function* function;
  device::LaunchShape shape;
  /// These lie in the list's memory.
  std::span<const Location> buffers;
  std::span<const Size> sizes;
  /// What each of the maps is of.
  std::span<const Location> mapped = {};
  /// Null if it has none.
  std::shared_ptr<const std::vector<TensorMap<std::int64_t>>> maps = nullptr;
  /// It copies its second buffer into its first, so it is not needed if they are one.
  bool is_copy = false;
};

struct LibraryCall {
  const plan::Code::Call* code;
  std::shared_ptr<const device::Library::Call> prepared;
  /// These lie in the list's memory. The sizes are the operation's.
  std::span<const std::int64_t> sizes;
  std::span<const Location> buffers = {};
};

using Command = std::variant<KernelLaunch, LibraryCall>;

class Executable;

struct LaunchList {
  struct Output {
    DType type;
    std::vector<std::int64_t> shape;
    /// The plan's.
    const std::vector<bool>* may_replace;
    std::int64_t length;
  };

  /// What the status buffer of plan::Kernel holds.
  struct Status {
    /// 0, or the plan::IndexChecks::tag of the step.
    std::int64_t failed;
    std::int64_t index;
    std::int64_t limit;
  };

  std::vector<Output> outputs;
  std::size_t workspace_bytes = 0;
  bool needs_status = false;
  std::vector<Command> commands;

  /// A step of the plan that has commands.
  struct Step {
    std::size_t position;
    /// Past its last command.
    std::size_t end;
    /// Nothing if there is no call to choose one for.
    std::optional<std::size_t> variant;
    /// For each of the planned step's that the variant takes. They lie in the list's memory.
    std::span<const Location> buffers = {};
  };
  std::vector<Step> steps;

  /// A run of commands that is recorded as a whole, if it recurs (runtime/replays.h).
  struct Piece {
    std::size_t begin;
    std::size_t end;
    /// Of what no recording can change: its kernels, their blocks and its library calls.
    std::string digest = {};
    /// The commands for which addresses are among those things: library calls, and copies, which
    /// may be left out.
    std::vector<std::size_t> placed = {};
  };
  std::vector<Piece> pieces;

  /// Whether a fallback variant runs in place of a better one that is still being compiled.
  bool is_provisional = false;
  /// Whether each launch writes a reproducer into the dump folder.
  bool dumps = dumping();
  /// Keeps the functions and constants alive.
  std::shared_ptr<const Executable> owner;
  /// If its plan has control, the list has nothing but its outputs' lengths and these: the values
  /// of the binder's symbols.
  std::vector<std::int64_t> values;
  /// A decoder needs a new list for each token, so its thousands of parts share a few allocations.
  std::shared_ptr<std::pmr::monotonic_buffer_resource> memory = nullptr;

  /// The launches and library calls.
  std::size_t kernel_count() const { return commands.size(); }

  /// `bases` are a call's buffers, in the order of Location.
  void run(device::Device& device, device::Stream& stream,
           std::span<const device::BufferRef> bases) const;
};

/// Puts the buffers of one call into the commands of a list.
class Launcher {
 public:
  Launcher(const LaunchList& list, const device::Device& device,
           std::span<const device::BufferRef> bases)
      : device_(device), bases_(bases), dumps_(list.dumps) {}

  device::BufferRef place(const Location& location) const;
  /// False for a copy onto itself.
  bool is_needed(const KernelLaunch& kernel) const;
  /// The arguments last until this thread asks for others.
  std::span<const device::Argument> arguments_of(const KernelLaunch& kernel) const;

  void queue(std::span<const Command> commands, device::Stream& stream) const;

 private:
  void run(const LibraryCall& call, device::Stream& stream) const;
  void note_launch(const KernelLaunch& kernel) const;

  const device::Device& device_;
  std::span<const device::BufferRef> bases_;
  bool dumps_;
};

/// Throws if a kernel met an index that was out of range.
void check_status(const LaunchList::Status& status);
/// The same, once it has waited for the stream.
void check_status(device::Stream& stream, device::BufferRef status);

}  // namespace braze::runtime
