// From OpenCL C or SPIR-V to the device's own binary, and from that to a program.
#pragma once

#include <mutex>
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

/// To hold while building a program or making a kernel. Oclgrind corrupts its memory if two threads
/// do so at once; for other drivers nothing is locked.
std::unique_lock<std::mutex> turn_to_build(const Context& context);

}  // namespace braze::opencl
