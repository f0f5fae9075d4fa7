// Loaded programs and their kernels.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "device/device.h"
#include "drivers/opencl/context.h"

namespace braze::opencl {

std::shared_ptr<device::Module> load_module(std::shared_ptr<const Context> context,
                                            const device::Binary& binary);

/// A launch's dynamic shared memory goes to the kernel's last parameter, a __local pointer, which
/// does not count among its arguments.
class Function final : public device::Function {
 public:
  Function(std::shared_ptr<const Context> context, Owned<cl_kernel> kernel, std::string name);

  device::FunctionFacts facts() const override { return facts_; }

  void enqueue(cl_command_queue queue, const device::LaunchShape& shape,
               std::span<const device::Argument> arguments) const;

 private:
  enum class Parameter : std::uint8_t { unknown, value, buffer, shared };

  std::vector<Parameter> read_parameters() const;
  device::FunctionFacts read_facts() const;
  bool takes_shared(const device::LaunchShape& shape) const;
  void check_shape(const device::LaunchShape& shape) const;
  void check_arguments(const device::LaunchShape& shape,
                       std::span<const device::Argument> arguments) const;
  void set_argument(std::size_t position, std::size_t size, const void* value) const;

  std::shared_ptr<const Context> context_;
  Owned<cl_kernel> kernel_;
  std::string name_;
  std::vector<Parameter> parameters_;
  device::FunctionFacts facts_;
  /// A kernel holds its arguments from when they are set until it is enqueued.
  mutable std::mutex mutex_;
};

}  // namespace braze::opencl
