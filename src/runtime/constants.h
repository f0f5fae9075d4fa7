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

  /// Ready for any stream once the default one has been synchronized.
  std::shared_ptr<device::Buffer> upload(const SharedBytes& data);
  /// The step's result, which is ready as an upload is. `kernel` is the step's, if it has one.
  std::shared_ptr<device::Buffer> load(const plan::LoadStep& step, const plan::Plan& plan,
                                       const Variant* kernel);

 private:
  /// The address and size of each operand's data, and what is made of them.
  using Key = std::pair<std::vector<std::pair<const void*, std::size_t>>, std::string>;

  template <typename Make>
  std::shared_ptr<device::Buffer> shared(const std::vector<SharedBytes>& operands, std::string work,
                                         Make make);
  /// A CPU reads it where it lies, if that is aligned to so many bytes.
  std::shared_ptr<device::Buffer> place(const SharedBytes& data, std::size_t alignment = 16);
  std::shared_ptr<device::Buffer> compute(const Loaded& kernel, const plan::Buffer& result,
                                          const std::vector<SharedBytes>& operands);

  jit::Context& context_;
  std::map<Key, std::weak_ptr<device::Buffer>> buffers_;
  /// By size and contents, so that a comparison mostly ends at the first bytes.
  std::map<std::pair<std::size_t, std::string_view>, std::weak_ptr<const void>> owners_;
};

}  // namespace braze::runtime
