// Compiles kernel IR text for a CPU target, and runs it on this machine.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codegen/llvm/emit.h"
#include "drivers/cpu/host.h"
#include "drivers/cpu/llvm_compiler.h"
#include "drivers/cpu/object.h"
#include "loops/text.h"

namespace braze::testing {

/// The host's class of processor and all below it, whose code differs in masks, 16-bit floats and
/// fused multiply-add.
inline std::vector<device::Target> runnable_targets() {
  std::vector<device::Target> targets;
  for (const char* name : {"x86-64", "x86-64-v3", "x86-64-v4"}) {
    targets.push_back(device::named_target(name));
    if (name == cpu::host_target().processor) {
      break;
    }
  }
  return targets;
}

/// An address or a size.
struct Slot {
  Slot(const void* address) : bits(reinterpret_cast<std::uint64_t>(address)) {}
  Slot(std::int64_t size) : bits(size) {}

  std::uint64_t bits;
};

class LlvmKernel {
 public:
  /// `text` is what follows the kernel's name.
  LlvmKernel(const std::string& text, const device::Target& target)
      : object_(cpu::LlvmCompiler(target)
                    .compile({"test", codegen::emit_llvm(parse(text), target)})
                    .bytes) {}

  static loops::Kernel parse(const std::string& text) {
    return loops::parse_kernel("kernel_ir 1 kernel test " + text);
  }

  void operator()(const std::vector<Slot>& arguments, std::int64_t blocks = 1) const {
    const auto entry = reinterpret_cast<void (*)(const Slot*, std::int64_t, std::int64_t)>(
        object_.functions().at("test"));
    for (std::int64_t block = 0; block < blocks; ++block) {
      entry(arguments.data(), block, blocks);
    }
  }

 private:
  cpu::LoadedObject object_;
};

}  // namespace braze::testing
