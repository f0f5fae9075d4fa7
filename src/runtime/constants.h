#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/file.h"
#include "jit/context.h"
#include "plan/plan.h"
#include "runtime/variant.h"

namespace braze::runtime {

/// A program's constants on its device. Its plans share one copy of each.
class Constants {
 public:
  explicit Constants(jit::Context& context) : context_(context) {}

  /// To be held around any use.
  std::mutex mutex;

  /// Each plan folds constants for itself. This swaps those that are equal to earlier ones for
  /// them.
  void share(plan::Plan& plan);

  /// For each of the plan's buffers: null unless it is a constant that a step takes. They are ready
  /// for any stream once the default one has been synchronized. `kernels` has each load step's, if
  /// that has one.
  std::vector<std::shared_ptr<device::Buffer>> load(const plan::Plan& plan,
                                                    std::span<const Variant* const> kernels);

 private:
  class Loader;

  /// What a constant is made of, and how. Data has its address and size, and a load step's
  /// result the address of each operand's Known.
  using Key = std::pair<std::vector<std::pair<const void*, std::size_t>>, std::string>;

  struct Known {
    std::weak_ptr<device::Buffer> buffer;
    /// It holds on to the operands, whose addresses would otherwise be free to name others. The
    /// buffer holds it, and so do the origins of all that is made from this.
    std::weak_ptr<const void> origin;
  };

  jit::Context& context_;
  std::map<Key, Known> known_;
  /// By size and contents, so that a comparison mostly ends at the first bytes.
  std::map<std::pair<std::size_t, std::string_view>, std::weak_ptr<const void>> owners_;
};

}  // namespace braze::runtime
