// A plan on a device, with its constants and the variants that calls have needed so far.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "braze/options.h"
#include "runtime/binder.h"
#include "runtime/constants.h"
#include "runtime/control_flow.h"
#include "runtime/launch_list.h"
#include "runtime/replays.h"
#include "runtime/variant.h"

namespace braze::runtime {

/// The most that a kernel asks of an address.
constexpr int full_alignment = 16;

/// What decides a call's launches.
struct Sizes {
  /// For each of the binder's symbols.
  std::span<const std::int64_t> values;
  /// For each input and then each output: the power of two that divides its address.
  std::span<const int> alignments;
};

/// How a call's launches are chosen.
struct Listing {
  Variants variants;
  /// It may only tune if the inputs are dense.
  Tune tune;
  Recorded recorded;
  /// Whether small temporaries get room to grow. One that does, such as a decoder's mask, then
  /// seldom moves the others, each of whose launches would have to be updated.
  bool leaves_room;
};

/// Any thread may use it.
class Executable : public std::enable_shared_from_this<Executable> {
 public:
  Executable(plan::Compiled compiled, const Binder& binder, jit::Context& context,
             Constants& constants);

  const plan::Plan& plan() const { return plan_; }
  plan::Compiled compiled() const;
  const std::any& note() const { return note_; }
  /// Null unless the plan has control.
  const ControlFlow* control_flow() const { return control_flow_.get(); }

  /// Whether the plan's guards hold.
  bool serves(std::span<const std::int64_t> values) const;

  /// Throws if the call is illegal. Compiles, and if it must, waits for, the variants it needs.
  LaunchList list_launches(const Sizes& sizes, const Listing& listing) const;

  /// Compiles every variant.
  void build_ahead() const;

 private:
  class Lister;

  struct Kernel {
    /// From its sizes to whether each variant holds.
    /// Of each variant, and then of each again.
    sym::Tape conditions_and_times;
    std::vector<std::shared_ptr<Variant>> variants;
  };

  /// The variants that hold, and the bits of each size.
  using SizeClass = std::pair<std::vector<Variant*>, std::vector<int>>;

  void record_numbers();
  void place_constants();
  void find_fallbacks();
  void check_requirements(std::span<const std::int64_t> values) const;

  plan::Plan plan_;
  std::shared_ptr<const plan::CodeSource> code_;
  std::any note_;
  std::unique_ptr<const ControlFlow> control_flow_;
  std::vector<sym::Expr> symbols_;
  jit::Context& context_;
  Constants& store_;

  sym::Tape guards_;
  sym::Tape requirements_;
  /// The bytes of each buffer, the sizes and length of each output, then the numbers of each step.
  sym::Tape numbers_;

  std::vector<Kernel> kernels_;
  /// For each kernel that is no shortcut, the variant that serves every call if it must.
  std::vector<Variant*> fallbacks_;
  /// For each step, where its numbers start in the results of `numbers_`.
  std::vector<std::size_t> first_numbers_;
  /// For each buffer: null unless it is a constant that a step takes.
  std::vector<std::shared_ptr<device::Buffer>> constants_;

  mutable std::mutex tuning_;
  mutable std::map<SizeClass, Variant*> winners_;
};

}  // namespace braze::runtime
