// Our declarations of LLVM's and oneDNN's APIs, against their own headers.
#include <dnnl.h>
#include <dnnl_debug.h>
#include <gtest/gtest.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include "drivers/cpu/llvm_api.h"
#include "drivers/cpu/onednn_api.h"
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

namespace braze::cpu::dnnl {

TEST(Headers, OneDnnIsAsWeDeclareIt) {
#if DNNL_VERSION_MAJOR == 2
  BRAZE_DNNL_FUNCTIONS(BRAZE_CHECK_FUNCTION)
  BRAZE_DNNL_CONSTANTS(BRAZE_CHECK_CONSTANT)
  EXPECT_GE(sizeof(Layout), sizeof(dnnl_memory_desc_t));
  EXPECT_GE(sizeof(Operation), sizeof(dnnl_matmul_desc_t));
  EXPECT_EQ(sizeof(Argument), sizeof(dnnl_exec_arg_t));
  EXPECT_EQ(offsetof(Argument, memory), offsetof(dnnl_exec_arg_t, memory));
  EXPECT_EQ(offsetof(Version, patch), offsetof(dnnl_version_t, patch));
#else
  GTEST_SKIP() << "the headers are those of oneDNN " << DNNL_VERSION_MAJOR << ", not 2";
#endif
}

}  // namespace braze::cpu::dnnl
