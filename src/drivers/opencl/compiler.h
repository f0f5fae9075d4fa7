// From OpenCL C or SPIR-V to the device's own binary, and from that to a program.
#pragma once

#include <string>

#include "device/compiler.h"
#include "drivers/opencl/context.h"

namespace braze::opencl {

class Compiler final : public device::Compiler {
 public:
  /// Throws `unavailable` if the device has no compiler.
  explicit Compiler(SharedContext& context);

  std::string identity() override { return identity_; }
  device::Binary compile(const device::Source& source) override;

 private:
  SharedContext& context_;
  std::string identity_;
};

/// Whether a Source's text is a SPIR-V module.
bool is_spirv(std::string_view bytes);

std::string binary_of(cl_program program);

/// Throws `compile` if the driver rejects the bytes.
Owned<cl_program> load_program(const Context& context, std::string_view bytes);

}  // namespace braze::opencl
