// A loader for the ELF objects that LlvmCompiler makes, so that running a kernel from the cache
// does not need LLVM. It takes code and constants; a kernel has no variables of its own.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace braze::cpu {

/// An object in executable memory.
class LoadedObject {
 public:
  /// Throws `compile` if it is malformed, is for another processor, or calls what imports.h lacks.
  /// Whatever the bytes are, loading them touches no other memory; running them is another matter.
  explicit LoadedObject(std::string_view bytes);

  /// The global functions, by name.
  const std::map<std::string, void*>& functions() const { return functions_; }

 private:
  std::shared_ptr<void> memory_;
  std::map<std::string, void*> functions_;
};

}  // namespace braze::cpu
