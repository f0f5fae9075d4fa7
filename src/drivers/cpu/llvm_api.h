// The part of LLVM's C API that we call, declared here so that Braze builds without LLVM. A test
// checks it against LLVM's headers.
#pragma once

#include <cstddef>
#include <string>
#include <type_traits>

namespace braze::cpu::llvm {

struct Context;
struct Diagnostic;
struct Failure;
struct Layout;
struct Machine;
struct MemoryBuffer;
struct Module;
struct PassOptions;
struct Target;

using DiagnosticHandler = void (*)(Diagnostic*, void*);

// X(our name, LLVM's name, value)
#define BRAZE_LLVM_CONSTANTS(X)                \
  X(severity_error, LLVMDSError, 0)            \
  X(return_status, LLVMReturnStatusAction, 2)  \
  X(level_default, LLVMCodeGenLevelDefault, 2) \
  X(position_independent, LLVMRelocPIC, 2)     \
  X(small_code_model, LLVMCodeModelSmall, 3)   \
  X(object_file, LLVMObjectFile, 1)

// X(name, type)
#define BRAZE_LLVM_FUNCTIONS(X)                                                \
  X(LLVMGetVersion, void(unsigned*, unsigned*, unsigned*))                     \
  X(LLVMDisposeMessage, void(char*))                                           \
  X(LLVMContextCreate, Context*())                                             \
  X(LLVMContextDispose, void(Context*))                                        \
  X(LLVMContextSetDiagnosticHandler, void(Context*, DiagnosticHandler, void*)) \
  X(LLVMGetDiagInfoDescription, char*(Diagnostic*))                            \
  X(LLVMGetDiagInfoSeverity, int(Diagnostic*))                                 \
  X(LLVMCreateMemoryBufferWithMemoryRangeCopy,                                 \
    MemoryBuffer*(const char*, std::size_t, const char*))                      \
  X(LLVMGetBufferStart, const char*(MemoryBuffer*))                            \
  X(LLVMGetBufferSize, std::size_t(MemoryBuffer*))                             \
  X(LLVMDisposeMemoryBuffer, void(MemoryBuffer*))                              \
  X(LLVMParseIRInContext, int(Context*, MemoryBuffer*, Module**, char**))      \
  X(LLVMVerifyModule, int(Module*, int, char**))                               \
  X(LLVMSetTarget, void(Module*, const char*))                                 \
  X(LLVMSetModuleDataLayout, void(Module*, Layout*))                           \
  X(LLVMGetTargetFromTriple, int(const char*, Target**, char**))               \
  X(LLVMCreateTargetMachine,                                                   \
    Machine*(Target*, const char*, const char*, const char*, int, int, int))   \
  X(LLVMDisposeTargetMachine, void(Machine*))                                  \
  X(LLVMCreateTargetDataLayout, Layout*(Machine*))                             \
  X(LLVMDisposeTargetData, void(Layout*))                                      \
  X(LLVMCreatePassBuilderOptions, PassOptions*())                              \
  X(LLVMDisposePassBuilderOptions, void(PassOptions*))                         \
  X(LLVMRunPasses, Failure*(Module*, const char*, Machine*, PassOptions*))     \
  X(LLVMGetErrorMessage, char*(Failure*))                                      \
  X(LLVMDisposeErrorMessage, void(char*))                                      \
  X(LLVMTargetMachineEmitToMemoryBuffer, int(Machine*, Module*, int, char**, MemoryBuffer**))

#define BRAZE_CONSTANT(ours, theirs, value) inline constexpr int ours = value;
BRAZE_LLVM_CONSTANTS(BRAZE_CONSTANT)
#undef BRAZE_CONSTANT

struct Api {
#define BRAZE_MEMBER(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
  BRAZE_LLVM_FUNCTIONS(BRAZE_MEMBER)
#undef BRAZE_MEMBER
};

/// The file of the library to use. As a rule it is found without being opened, which takes longer
/// than loading all of a model's kernels from the cache. Throws `unavailable`.
const std::string& library_path();

/// Opens that library, and readies it to compile for the host. Throws `unavailable`.
const Api& api();

}  // namespace braze::cpu::llvm
