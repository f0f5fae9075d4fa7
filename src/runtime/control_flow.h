// Follows a plan's control steps on the host: it reads sizes, takes branches and counts steps.
#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "device/tensor_view.h"
#include "plan/plan.h"
#include "symbolic/tape.h"

namespace braze::runtime {

class Callee;
class Program;
class Session;

/// Any thread may use it.
class ControlFlow {
 public:
  /// The control must outlive this. `symbols` are those that the plan's inputs bind.
  ControlFlow(const plan::Control& control, std::vector<plan::RoutinePointer> routines,
              std::vector<sym::Expr> symbols);

  const std::vector<plan::RoutinePointer>& routines() const { return routines_; }
  /// Starts that routine, the first time.
  Callee& callee(std::size_t routine, Program& program) const;

  /// With a value for each of those symbols, and a tensor for each input. The results are dense,
  /// and nothing else has them, but that one may be the tensor that `states` has for that output.
  std::vector<device::TensorView> run(Session& session, std::vector<std::int64_t> values,
                                      std::vector<device::TensorView> inputs,
                                      std::span<const device::TensorView* const> states) const;

 private:
  class Run;

  /// Some expressions, over the few symbols that they mention.
  struct Numbers {
    std::vector<std::size_t> symbols;
    sym::Tape tape;
  };

  /// What is worked out once about a step. A symbol is a position in `symbols_`.
  struct Step {
    /// The condition or the trip count, and then the sizes of a loop's empty collections.
    Numbers before;
    /// The sizes of the results, and then the requirements.
    Numbers after;
    std::vector<std::size_t> defines;
    std::size_t counter = 0;
    /// For each operand, whether nothing reads its slot later.
    std::vector<bool> is_last_use;
  };

  struct Routine {
    /// Those of its first input.
    std::vector<std::size_t> symbols;
    /// Null until it is started. Both are written under the mutex.
    std::shared_ptr<Callee> owner;
    std::atomic<Callee*> callee = nullptr;
  };

  std::size_t position_of(const sym::Expr& symbol);
  Numbers numbers_for(const std::vector<sym::Expr>& exprs);
  Step prepare(const plan::ControlStep& planned);
  void find_last_uses();

  const plan::Control& control_;
  const std::vector<plan::RoutinePointer> routines_;
  std::vector<sym::Expr> symbols_;
  std::unordered_map<sym::Expr, std::size_t> positions_;
  std::vector<Step> steps_;
  mutable std::mutex starting_;
  mutable std::vector<Routine> callees_;
};

}  // namespace braze::runtime
