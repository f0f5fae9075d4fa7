#include "device/target.h"
#include "drivers/cuda/cublas_api.h"
#include "drivers/cuda/cudnn_api.h"
#include "drivers/cuda/nvrtc_api.h"
#include "drivers/gpu/declarations.h"
#include "support/skip.h"

#if __has_include(<cublasLt.h>) && __has_include(<nvrtc.h>)
#include <cublasLt.h>
#include <cuda.h>
#include <cuda_occupancy.h>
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
  BRAZE_CUDA_FUNCTIONS(CHECK_FUNCTION)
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
  EXPECT_EQ(sizeof(EncodedMap), sizeof(CUtensorMap));
  EXPECT_EQ(sizeof(Edge), sizeof(CUgraphEdgeData));
  EXPECT_EQ(offsetof(Edge, type), offsetof(CUgraphEdgeData, type));
  EXPECT_EQ(sizeof(Heuristic), sizeof(cublasLtMatmulHeuristicResult_t));
}

TEST(Headers, TheTargetsHoldWhatNvidiasCalculatorSays) {
  for (const int capability : {75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121}) {
    const device::Target target = device::named_target("sm_" + std::to_string(capability));
    cudaOccDeviceProp properties;
    properties.computeMajor = capability / 10;
    properties.computeMinor = capability % 10;
    int blocks = 0;
    if (cudaOccMaxBlocksPerMultiprocessor(&blocks, &properties) != CUDA_OCC_SUCCESS) {
      ASSERT_GE(capability, 100) << "only an older toolkit may not know one";
      continue;
    }
    EXPECT_EQ(target.max_unit_blocks, blocks) << target.name;

    std::size_t bytes = target.unit_shared_bytes;
    EXPECT_EQ(cudaOccAlignUpShmemSizeVoltaPlus(&bytes, &properties), CUDA_OCC_SUCCESS)
        << target.name;
    EXPECT_NE(cudaOccAlignUpShmemSizeVoltaPlus(&++bytes, &properties), CUDA_OCC_SUCCESS)
        << target.name;
    EXPECT_EQ(bytes, target.unit_shared_bytes + 1) << target.name;
  }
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
