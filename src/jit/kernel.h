// A hand-written kernel: loading it, checking a launch of it, and sending that to a stream.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <string>

#include "base/tensor_map.h"
#include "device/tensor_view.h"
#include "jit/context.h"
#include "jit/launch_shape.h"

namespace braze::jit {

/// A launch with no more arguments than this allocates nothing.
inline constexpr std::size_t usual_arguments = 12;

/// A tensor of the kernel's device, or else `size` bytes that are passed by value.
struct Argument {
  const device::TensorView* tensor = nullptr;
  const void* value = nullptr;
  std::size_t size = 0;
  /// Of a value that is a number.
  std::optional<DType> type;
  /// If not null, the tensor is passed as this map of it.
  const TensorMap<std::int64_t>* map = nullptr;
};

/// Any thread may use it.
class Kernel {
 public:
  Kernel(Context& context, device::Source source, std::string entry);
  Kernel(Context& context, const device::Binary& binary, std::string symbol);

  Context& context() const { return context_; }
  const std::string& name() const { return name_; }
  /// None for one that was loaded as a binary.
  const std::optional<device::Source>& source() const { return source_; }
  const device::Function& function() const { return *compiled_.function; }
  const device::FunctionFacts& facts() const { return facts_; }
  const std::string& log() const { return compiled_.log; }

  /// Throws if they do not fit the parameters, as far as the driver tells those.
  void check(std::span<const Argument> arguments) const;
  device::LaunchShape shape_of(const Work& work) const;
  /// The arguments have been checked. For no elements, it does nothing.
  void launch(device::Stream& stream, const Work& work, std::span<const Argument> arguments) const;

 private:
  Context& context_;
  std::string name_;
  std::optional<device::Source> source_;
  Compiled compiled_;
  device::FunctionFacts facts_ = compiled_.function->facts();
  /// Its source was dumped, and its next launch is to write a reproducer beside that.
  mutable std::atomic<bool> wants_reproducer_ = false;
};

}  // namespace braze::jit
