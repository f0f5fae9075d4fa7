// The part of cuBLASLt that Braze calls. A test checks every declaration against cublasLt.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "drivers/cuda/cuda_api.h"

namespace braze::cuda {

using BlasHandle = struct OpaqueBlas*;
using LayoutHandle = struct OpaqueLayout*;
using OperationHandle = struct OpaqueOperation*;
using PreferenceHandle = struct OpaquePreference*;

#define BRAZE_CUBLAS_CONSTANTS(X)                                        \
  X(blas_out_of_memory, 3, CUBLAS_STATUS_ALLOC_FAILED)                   \
  X(blas_f32, 0, CUDA_R_32F)                                             \
  X(blas_f64, 1, CUDA_R_64F)                                             \
  X(blas_f16, 2, CUDA_R_16F)                                             \
  X(blas_bf16, 14, CUDA_R_16BF)                                          \
  X(compute_f32, 68, CUBLAS_COMPUTE_32F)                                 \
  X(compute_f64, 70, CUBLAS_COMPUTE_64F)                                 \
  X(as_stored, 0, CUBLAS_OP_N)                                           \
  X(transposed, 1, CUBLAS_OP_T)                                          \
  X(operation_transpose_a, 3, CUBLASLT_MATMUL_DESC_TRANSA)               \
  X(operation_transpose_b, 4, CUBLASLT_MATMUL_DESC_TRANSB)               \
  X(operation_epilogue, 7, CUBLASLT_MATMUL_DESC_EPILOGUE)                \
  X(operation_bias, 8, CUBLASLT_MATMUL_DESC_BIAS_POINTER)                \
  X(adding_bias, 4, CUBLASLT_EPILOGUE_BIAS)                              \
  X(layout_batch_count, 5, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)           \
  X(layout_batch_stride, 6, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) \
  X(prefer_workspace_bytes, 1, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) \
  X(prefer_reductions, 3, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)    \
  X(prefer_alignment_a, 5, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES)   \
  X(prefer_alignment_b, 6, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES)   \
  X(prefer_alignment_c, 7, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES)   \
  X(prefer_alignment_d, 8, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)   \
  X(reduce_in_compute_type, 2, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)   \
  X(reduce_in_any_way, 7, CUBLASLT_REDUCTION_SCHEME_MASK)

BRAZE_CUBLAS_CONSTANTS(BRAZE_DECLARE_CONSTANT)

struct Algorithm {
  std::uint64_t data[8];
};

struct Heuristic {
  Algorithm algorithm;
  std::size_t workspace_bytes;
  Result state;
  float waves;
  int reserved[4];
};

#define BRAZE_CUBLAS_FUNCTIONS(X)                                                               \
  X(get_version, cublasLtGetVersion, std::size_t())                                             \
  X(get_status_name, cublasLtGetStatusName, const char*(Result))                                \
  X(create, cublasLtCreate, Result(BlasHandle*))                                                \
  X(layout_create, cublasLtMatrixLayoutCreate,                                                  \
    Result(LayoutHandle*, int, std::uint64_t, std::uint64_t, std::int64_t))                     \
  X(layout_set, cublasLtMatrixLayoutSetAttribute,                                               \
    Result(LayoutHandle, int, const void*, std::size_t))                                        \
  X(layout_destroy, cublasLtMatrixLayoutDestroy, Result(LayoutHandle))                          \
  X(operation_create, cublasLtMatmulDescCreate, Result(OperationHandle*, int, int))             \
  X(operation_set, cublasLtMatmulDescSetAttribute,                                              \
    Result(OperationHandle, int, const void*, std::size_t))                                     \
  X(operation_destroy, cublasLtMatmulDescDestroy, Result(OperationHandle))                      \
  X(preference_create, cublasLtMatmulPreferenceCreate, Result(PreferenceHandle*))               \
  X(preference_set, cublasLtMatmulPreferenceSetAttribute,                                       \
    Result(PreferenceHandle, int, const void*, std::size_t))                                    \
  X(preference_destroy, cublasLtMatmulPreferenceDestroy, Result(PreferenceHandle))              \
  X(get_heuristic, cublasLtMatmulAlgoGetHeuristic,                                              \
    Result(BlasHandle, OperationHandle, LayoutHandle, LayoutHandle, LayoutHandle, LayoutHandle, \
           PreferenceHandle, int, Heuristic*, int*))                                            \
  X(check_algorithm, cublasLtMatmulAlgoCheck,                                                   \
    Result(BlasHandle, OperationHandle, LayoutHandle, LayoutHandle, LayoutHandle, LayoutHandle, \
           const Algorithm*, Heuristic*))                                                       \
  X(matmul, cublasLtMatmul,                                                                     \
    Result(BlasHandle, OperationHandle, const void*, const void*, LayoutHandle, const void*,    \
           LayoutHandle, const void*, const void*, LayoutHandle, void*, LayoutHandle,           \
           const Algorithm*, void*, std::size_t, StreamHandle))

struct CublasApi {
  /// Loads the newest one whose major version is at most `major`, or throws `unavailable`.
  explicit CublasApi(int major);

  BRAZE_CUBLAS_FUNCTIONS(BRAZE_DECLARE_FUNCTION)

  std::string file;
};

}  // namespace braze::cuda
