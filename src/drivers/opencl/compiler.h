// From OpenCL C to the device's own binary, and from that to a program.
#pragma once

#include <memory>
#include <string>

#include "device/compiler.h"
#include "drivers/opencl/context.h"

namespace braze::opencl {

class Compiler final : public device::Compiler {
 public:
  /// Throws `unavailable` if the device has no compiler.
  explicit Compiler(std::shared_ptr<const Context> context);

  std::string identity() override { return identity_; }
  device::Binary compile(const device::Source& source) override;

 private:
  std::shared_ptr<const Context> context_;
  std::string identity_;
};

/// Throws `compile` if the driver rejects the bytes.
Owned<cl_program> load_program(const Context& context, const std::string& bytes);

}  // namespace braze::opencl
