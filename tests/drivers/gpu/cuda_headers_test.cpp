#include "drivers/cuda/cublas_api.h"
#include "drivers/cuda/cudnn_api.h"
#include "drivers/cuda/nvrtc_api.h"
#include "drivers/gpu/declarations.h"
#include "support/skip.h"

#if __has_include(<cublasLt.h>) && __has_include(<nvrtc.h>)
#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>

// CUDA 13 still exports it, and its header names only the next version.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*,
                                              CUgraph*, const CUgraphNode**, size_t*);
#define CHECK_CUDA_FUNCTION(name, cuda, hip, ...) CHECK_FUNCTION(name, cuda, __VA_ARGS__)

namespace braze::cuda {

TEST(Headers, CudaIsAsWeDeclareIt) {
  BRAZE_GPU_FUNCTIONS(CHECK_CUDA_FUNCTION)
  BRAZE_RTC_FUNCTIONS(CHECK_CUDA_FUNCTION)
  BRAZE_NVIDIA_FUNCTIONS(CHECK_FUNCTION)
  BRAZE_NVRTC_FUNCTIONS(CHECK_FUNCTION)
  BRAZE_CUBLAS_FUNCTIONS(CHECK_FUNCTION)
  BRAZE_GPU_CONSTANTS(CHECK_CONSTANT)
  BRAZE_NVIDIA_CONSTANTS(CHECK_CONSTANT)
  BRAZE_CUDA_ATTRIBUTES(CHECK_CONSTANT)
  BRAZE_CUBLAS_CONSTANTS(CHECK_CONSTANT)

  EXPECT_EQ(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
  EXPECT_EQ(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
  EXPECT_EQ(sizeof(LaunchConfig), sizeof(CUlaunchConfig));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(sizeof(KernelNode), sizeof(CUDA_KERNEL_NODE_PARAMS_v2));
  EXPECT_EQ(offsetof(KernelNode, parameters), offsetof(CUDA_KERNEL_NODE_PARAMS_v2, kernelParams));
  EXPECT_EQ(sizeof(Heuristic), sizeof(cublasLtMatmulHeuristicResult_t));
}

}  // namespace braze::cuda
#else
TEST(Headers, CudaIsAsWeDeclareIt) {
  BRAZE_SKIP_FOR_PACKAGE("the CUDA toolkit's headers");
}
#endif

#if __has_include(<cudnn.h>) && __has_include(<cuda_runtime.h>)
#include <cudnn.h>

namespace braze::cuda {

TEST(Headers, CudnnIsAsWeDeclareIt) {
  BRAZE_CUDNN_FUNCTIONS(CHECK_FUNCTION)
  BRAZE_CUDNN_CONSTANTS(CHECK_CONSTANT)

  const auto expect_same = [](auto theirs) {
    using Theirs = decltype(theirs);
    EXPECT_EQ(sizeof(Candidate), sizeof(Theirs));
    EXPECT_EQ(offsetof(Candidate, status), offsetof(Theirs, status));
    EXPECT_EQ(offsetof(Candidate, determinism), offsetof(Theirs, determinism));
  };
  expect_same(cudnnConvolutionFwdAlgoPerf_t{});
  expect_same(cudnnConvolutionBwdDataAlgoPerf_t{});
}

}  // namespace braze::cuda
#else
TEST(Headers, CudnnIsAsWeDeclareIt) {
  GTEST_SKIP() << "needs cuDNN's headers, which come with PyTorch";
}
#endif
