// A compiled program as data: what to allocate and launch, as functions of the call's sizes.
#pragma once

#include <any>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/file.h"
#include "base/library_operation.h"
#include "base/tensor_map.h"
#include "device/compiler.h"
#include "plan/control.h"
#include "plan/signature.h"
#include "symbolic/requirement.h"

namespace braze::plan {

/// A position in Plan::buffers.
using BufferId = int;

struct Buffer {
  enum class Kind : std::uint8_t { input, constant, output, temporary };

  Kind kind;
  DType type;
  Expr count;
  /// The position of an input or output among the plan's.
  int port = 0;
  /// A constant's elements, unless a LoadStep makes it.
  SharedBytes data;
};

struct Output {
  std::string name;
  BufferId buffer;
  std::vector<Expr> shape;
  /// For each input: whether the steps are right if it is dense and this has the same memory.
  std::vector<bool> may_replace = {};
  /// For state that is appended to: how much of it is in use after the call.
  Expr length = 0;
};

/// One way to run a kernel, and when it is right.
struct Variant {
  std::string name;
  Expr condition;
  /// The library that it calls, if any. It gives way to the next variant where the device lacks
  /// that, and at sizes that the library declines.
  std::string library = {};
  /// If it can run, it rather than the last is kept ready to serve while others compile.
  bool is_fallback = false;
  /// Where variants compile in the background, not even the first call waits for it.
  bool is_slow_to_compile = false;
  /// In picoseconds, or 0 if unknown. Wherever it is positive the variant is right, whatever its
  /// condition, and so can serve while a better one compiles.
  Expr estimated_time = 0;
};

/// What any number of equal steps run.
struct Kernel {
  /// What its conditions and launches are expressed in. A step gives a value to all but the last
  /// two, which say whether the caller's inputs among its buffers, and the caller's outputs, all
  /// lie at multiples of 16 bytes. Other buffers always do.
  std::vector<Expr> sizes;
  /// Best first. The last always holds, unless its steps replace others.
  std::vector<Variant> variants;
  /// Whether it takes, after the step's buffers, three i64 that are 0 unless an index is out of
  /// range. Then they are the step's IndexChecks::tag, the index and the size that it had to stay
  /// below.
  bool checks_indices = false;
};

/// The nodes of the model whose indices a step checks.
struct IndexChecks {
  struct Node {
    std::string name;
    /// The size of the axis that it indexes, if that is fixed.
    std::optional<std::int64_t> limit;
  };

  /// A hash of the nodes, which is not 0. The kernel has it among its sizes.
  std::int64_t tag = 1;
  std::vector<Node> nodes = {};
};

struct Step {
  int kernel;
  std::vector<BufferId> buffers;
  std::vector<Expr> sizes;
  /// There is nothing to do unless this holds.
  Expr needed = 1;
  /// The step copies its second buffer into its first. Where this holds, they can be one instead:
  /// always if the first is a temporary, and otherwise if the caller has made them so.
  Expr can_share = 0;
  /// Positions in `buffers` of one that is written and one that is read, which can be one.
  std::vector<std::pair<int, int>> overwritable = {};
  /// If not 0, the step is a shortcut. Where a variant holds, it does the work of this many steps
  /// that follow it, and elsewhere it is left out.
  int replaces = 0;
  /// Whether it is a shortcut that most sizes do not take.
  bool is_rare = false;
  IndexChecks checks = {};
};

/// Work on constants, which is done once, when the plan is loaded. Plans share equal results.
struct LoadStep {
  /// Each operand is cut into so many equal runs, and the result takes one from each in turn.
  struct Interleaving {
    std::int64_t runs;
  };

  /// A kernel of the plan, which has one variant and no sizes, takes the result and the operands.
  struct Launch {
    int kernel;
    /// Kernels that have the same one, in any plan, compute the same.
    std::string description;
  };

  std::variant<Interleaving, Launch> work;
  /// Constants. An operand has data, or for a launch may be the result of an earlier step.
  BufferId result;
  std::vector<BufferId> operands;
};

/// How a hand-written kernel is launched.
struct LaunchRule {
  /// "elements", "grid_stride" or "grid".
  std::string coverage;
  /// Three each of the extents, the block (0 for any), the work per thread and the cluster; then
  /// the shared bytes.
  std::vector<Expr> numbers;
};

/// A variant, ready for a compiler. Its expressions are over the kernel's sizes. It names a
/// buffer by its position among the step's, the status if there is one, and then the scratch.
struct Code {
  struct Map {
    int buffer = 0;
    TensorMap<Expr> layout;
  };

  struct Launch {
    device::Source source;
    std::string entry;
    Expr blocks;
    int threads;
    int cluster;
    std::int64_t shared_bytes;
    /// Its arguments are these, the maps, and then the sizes.
    std::vector<int> buffers;
    std::vector<std::pair<Expr, DType>> sizes;
    /// If there is a rule, it replaces the blocks, threads, cluster and shared bytes.
    std::optional<LaunchRule> rule = std::nullopt;
    /// The source compiled, if it comes from a bundle.
    std::shared_ptr<const device::Binary> binary = nullptr;
    /// As in device::LaunchShape.
    bool is_dependent_launch = false;
    std::vector<Map> maps = {};
  };

  /// Of the variant's library.
  struct Call {
    LibraryOperation<Expr> operation;
    /// In the order of device::Library::Operands.
    std::vector<int> buffers;
  };

  std::vector<Expr> scratch_bytes;
  std::vector<std::variant<Launch, Call>> commands;

  std::vector<Launch*> launches() { return launches_in<Launch>(commands); }
  std::vector<const Launch*> launches() const { return launches_in<const Launch>(commands); }

 private:
  template <typename Item>
  static std::vector<Item*> launches_in(auto& commands) {
    std::vector<Item*> all;
    for (auto& command : commands) {
      if (auto* launch = std::get_if<Launch>(&command)) {
        all.push_back(launch);
      }
    }
    return all;
  }
};

/// Gives nothing if the variant asks for more than the target has. Any thread may call it.
using CodeSource = std::function<std::optional<Code>(int kernel, int variant)>;

struct Plan {
  Signature inputs;
  std::vector<Output> outputs;

  /// The plan serves the calls that meet these. Of those, the legal ones meet the requirements.
  std::vector<Expr> guards;
  std::vector<sym::Requirement> requirements;

  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
  std::vector<LoadStep> load_steps;
  std::vector<Step> steps;

  /// If there is one, the plan has no outputs, buffers or steps of its own: its routines do.
  std::optional<Control> control = std::nullopt;

  /// Whether all its variants have binaries, so that no call needs a fallback.
  bool is_built = false;

  /// Whether the step copies into a temporary that, for some calls, is the original instead.
  bool may_share(const Step& step) const {
    return step.can_share != 0 && buffers[step.buffers[0]].kind == Buffer::Kind::temporary;
  }
};

struct Routine;
using RoutinePointer = std::shared_ptr<const Routine>;

struct Compiled {
  Plan plan;
  /// Writes a variant's source when it is first needed.
  CodeSource code;
  /// Those that the plan's control steps call.
  std::vector<RoutinePointer> routines = {};
  /// Whatever the one who planned it wants to find again.
  std::any note = {};
};

/// The type and the rank of each tensor among some inputs.
using Ranks = std::vector<std::pair<DType, std::size_t>>;

/// A program, or one inside a plan. Like a program, that has a plan for each set of guards, made
/// when a call needs it, and its first input is no tensor but only binds symbols.
struct Routine {
  Signature inputs;
  /// For the calls that are like the sample, or with none, for the likely call if there is one.
  std::function<std::optional<Compiled>(const sym::Substitution* sample)> plan;
  /// The same routine for other inputs than it takes. Null if it can have no others.
  std::function<RoutinePointer(const Ranks&)> with_ranks = nullptr;
  /// Routines that have the same one, and not null, can serve for each other.
  std::shared_ptr<const void> origin = nullptr;

  /// What a bundle has for it: plans, and results of `with_ranks`.
  std::vector<Compiled> plans = {};
  std::vector<RoutinePointer> overloads = {};

  const void* identity() const { return origin ? origin.get() : this; }
};

}  // namespace braze::plan
