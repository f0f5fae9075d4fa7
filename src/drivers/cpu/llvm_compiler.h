// From LLVM IR text to an ELF object.
#pragma once

#include <string>

#include "device/compiler.h"
#include "device/target.h"

namespace braze::cpu {

class LlvmCompiler final : public device::Compiler {
 public:
  /// Throws `unavailable` if there is no LLVM, which it does not open before the first compile.
  explicit LlvmCompiler(device::Target target);

  std::string identity() override { return identity_; }
  device::Binary compile(const device::Source& source) override;

 private:
  device::Target target_;
  std::string identity_;
};

/// Opens LLVM, and says which file and version it is.
std::string describe_llvm();

}  // namespace braze::cpu
