// From LLVM IR text to an ELF object.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "device/compiler.h"
#include "device/target.h"
#include "drivers/cpu/llvm_api.h"

namespace braze::cpu {

class LlvmCompiler final : public device::Compiler {
 public:
  /// Throws `unavailable` if there is no LLVM, which it does not open before the first compile.
  explicit LlvmCompiler(device::Target target);

  std::string identity() override { return identity_; }
  device::Binary compile(const device::Source& source) override;

 private:
  using Machine = std::unique_ptr<llvm::Machine, void (*)(llvm::Machine*)>;

  Machine take_machine();

  device::Target target_;
  std::string identity_;

  std::mutex mutex_;
  /// A machine serves one compile at a time, and making one takes a third of a small kernel's.
  std::vector<Machine> idle_machines_;
};

/// Opens LLVM, and says which file and version it is.
std::string describe_llvm();

}  // namespace braze::cpu
