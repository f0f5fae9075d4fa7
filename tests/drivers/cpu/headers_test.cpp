// Our declarations of LLVM's API, against its own headers.
#include <gtest/gtest.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include "drivers/cpu/llvm_api.h"
#include "support/same_abi.h"

#define BRAZE_CHECK_FUNCTION(name, ...) \
  EXPECT_TRUE((testing::same_abi<__VA_ARGS__, decltype(::name)>)) << #name;
#define BRAZE_CHECK_CONSTANT(ours, theirs, value) EXPECT_EQ(ours, theirs);

namespace braze::cpu::llvm {

TEST(Headers, LlvmIsAsWeDeclareIt) {
  BRAZE_LLVM_FUNCTIONS(BRAZE_CHECK_FUNCTION)
  BRAZE_LLVM_CONSTANTS(BRAZE_CHECK_CONSTANT)
  EXPECT_TRUE((testing::same_abi<std::remove_pointer_t<DiagnosticHandler>,
                                 std::remove_pointer_t<LLVMDiagnosticHandler>>));
}

}  // namespace braze::cpu::llvm
