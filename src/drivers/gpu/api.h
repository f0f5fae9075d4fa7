// What the CUDA driver API and HIP have in common, which is nearly all that Braze calls. It is
// declared here so that no toolkit is needed to build, and tests check it against their headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

namespace braze::gpu {

using Result = int;
using Address = std::uint64_t;
using ContextHandle = struct OpaqueContext*;
using EventHandle = struct OpaqueEvent*;
using FunctionHandle = struct OpaqueFunction*;
using ReplayHandle = struct OpaqueReplay*;
using GraphHandle = struct OpaqueGraph*;
using ModuleHandle = struct OpaqueModule*;
using NodeHandle = const void*;
using StreamHandle = struct OpaqueStream*;
using UserObjectHandle = struct OpaqueUserObject*;

// X(our name, value, CUDA's name, HIP's name)
#define BRAZE_GPU_CONSTANTS(X)                                                                \
  X(success, 0, CUDA_SUCCESS, hipSuccess)                                                     \
  X(error_invalid_value, 1, CUDA_ERROR_INVALID_VALUE, hipErrorInvalidValue)                   \
  X(error_out_of_memory, 2, CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory)                    \
  X(error_not_initialized, 3, CUDA_ERROR_NOT_INITIALIZED, hipErrorNotInitialized)             \
  X(error_invalid_image, 200, CUDA_ERROR_INVALID_IMAGE, hipErrorInvalidImage)                 \
  X(error_image_init_failed, 303, CUDA_ERROR_SHARED_OBJECT_INIT_FAILED,                       \
    hipErrorSharedObjectInitFailed)                                                           \
  X(error_not_found, 500, CUDA_ERROR_NOT_FOUND, hipErrorNotFound)                             \
  X(function_block_threads, 0, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,                       \
    HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)                                                 \
  X(function_shared_bytes, 1, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,                            \
    HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)                                                     \
  X(function_local_bytes, 3, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,                              \
    HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)                                                      \
  X(function_registers, 4, CU_FUNC_ATTRIBUTE_NUM_REGS, HIP_FUNC_ATTRIBUTE_NUM_REGS)           \
  X(jit_error_log, 5, CU_JIT_ERROR_LOG_BUFFER, hipJitOptionErrorLogBuffer)                    \
  X(jit_error_log_size, 6, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,                                \
    hipJitOptionErrorLogBufferSizeBytes)                                                      \
  X(stream_non_blocking, 1, CU_STREAM_NON_BLOCKING, hipStreamNonBlocking)                     \
  X(capture_status_none, 0, CU_STREAM_CAPTURE_STATUS_NONE, hipStreamCaptureStatusNone)        \
  X(capture_status_active, 1, CU_STREAM_CAPTURE_STATUS_ACTIVE, hipStreamCaptureStatusActive)  \
  X(capture_mode_relaxed, 2, CU_STREAM_CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed)     \
  X(host_memory_portable, 1, CU_MEMHOSTALLOC_PORTABLE, hipHostMallocPortable)                 \
  X(user_object_no_sync, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, hipUserObjectNoDestructorSync) \
  X(user_object_move, 1, CU_GRAPH_USER_OBJECT_MOVE, hipGraphUserObjectMove)

// For the functions that only CUDA has.
#define BRAZE_NVIDIA_CONSTANTS(X)                                                      \
  X(function_dynamic_shared_limit, 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) \
  X(launch_cluster_extents, 4, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)                  \
  X(map_of_u8, 0, CU_TENSOR_MAP_DATA_TYPE_UINT8)                                       \
  X(map_of_u16, 1, CU_TENSOR_MAP_DATA_TYPE_UINT16)                                     \
  X(map_of_u32, 2, CU_TENSOR_MAP_DATA_TYPE_UINT32)                                     \
  X(map_of_i32, 3, CU_TENSOR_MAP_DATA_TYPE_INT32)                                      \
  X(map_of_u64, 4, CU_TENSOR_MAP_DATA_TYPE_UINT64)                                     \
  X(map_of_i64, 5, CU_TENSOR_MAP_DATA_TYPE_INT64)                                      \
  X(map_of_f16, 6, CU_TENSOR_MAP_DATA_TYPE_FLOAT16)                                    \
  X(map_of_f32, 7, CU_TENSOR_MAP_DATA_TYPE_FLOAT32)                                    \
  X(map_of_f64, 8, CU_TENSOR_MAP_DATA_TYPE_FLOAT64)                                    \
  X(map_of_bf16, 9, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16)                                  \
  X(map_not_interleaved, 0, CU_TENSOR_MAP_INTERLEAVE_NONE)                             \
  X(map_not_swizzled, 0, CU_TENSOR_MAP_SWIZZLE_NONE)                                   \
  X(map_swizzled_in_32, 1, CU_TENSOR_MAP_SWIZZLE_32B)                                  \
  X(map_swizzled_in_64, 2, CU_TENSOR_MAP_SWIZZLE_64B)                                  \
  X(map_swizzled_in_128, 3, CU_TENSOR_MAP_SWIZZLE_128B)                                \
  X(map_fetches_256_bytes, 3, CU_TENSOR_MAP_L2_PROMOTION_L2_256B)                      \
  X(map_fills_with_zeros, 0, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)                        \
  X(port_programmatic, 1, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC)                      \
  X(edge_programmatic, 1, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)                       \
  X(programmatic_launch, 6, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)

#define BRAZE_DECLARE_CONSTANT(name, value, ...) inline constexpr int name = value;
BRAZE_GPU_CONSTANTS(BRAZE_DECLARE_CONSTANT)
BRAZE_NVIDIA_CONSTANTS(BRAZE_DECLARE_CONSTANT)

/// The handles that stand for the two default streams. A null handle is the legacy one too.
inline constexpr std::uintptr_t legacy_stream = 1;
inline constexpr std::uintptr_t per_thread_stream = 2;

struct LaunchAttribute {
  int id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  StreamHandle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct alignas(64) EncodedMap {
  std::uint64_t opaque[16];
};

/// A launch as a graph has it.
struct KernelNode {
  FunctionHandle function;
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void** parameters;
  void* unused[3] = {};
};

struct Edge {
  unsigned char from_port;
  unsigned char to_port = 0;
  unsigned char type;
  unsigned char unused[5] = {};
};

// X(our name, CUDA's symbol, HIP's symbol, type). CUDA 12.0 and HIP 5.3 have them all.
#define BRAZE_GPU_FUNCTIONS(X)                                                                    \
  X(init, cuInit, hipInit, Result(unsigned))                                                      \
  X(device_get_count, cuDeviceGetCount, hipGetDeviceCount, Result(int*))                          \
  X(device_get, cuDeviceGet, hipDeviceGet, Result(int*, int))                                     \
  X(device_get_name, cuDeviceGetName, hipDeviceGetName, Result(char*, int, int))                  \
  X(device_get_attribute, cuDeviceGetAttribute, hipDeviceGetAttribute, Result(int*, int, int))    \
  X(primary_context_retain, cuDevicePrimaryCtxRetain, hipDevicePrimaryCtxRetain,                  \
    Result(ContextHandle*, int))                                                                  \
  X(context_get_current, cuCtxGetCurrent, hipCtxGetCurrent, Result(ContextHandle*))               \
  X(context_set_current, cuCtxSetCurrent, hipCtxSetCurrent, Result(ContextHandle))                \
  X(module_load, cuModuleLoadDataEx, hipModuleLoadDataEx,                                         \
    Result(ModuleHandle*, const void*, unsigned, int*, void**))                                   \
  X(module_get_function, cuModuleGetFunction, hipModuleGetFunction,                               \
    Result(FunctionHandle*, ModuleHandle, const char*))                                           \
  X(function_get_attribute, cuFuncGetAttribute, hipFuncGetAttribute,                              \
    Result(int*, int, FunctionHandle))                                                            \
  X(launch, cuLaunchKernel, hipModuleLaunchKernel,                                                \
    Result(FunctionHandle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
           StreamHandle, void**, void**))                                                         \
  X(memory_allocate, cuMemAlloc_v2, hipMalloc, Result(Address*, std::size_t))                     \
  X(memory_free, cuMemFree_v2, hipFree, Result(Address))                                          \
  X(memory_get_info, cuMemGetInfo_v2, hipMemGetInfo, Result(std::size_t*, std::size_t*))          \
  X(host_allocate, cuMemHostAlloc, hipHostMalloc, Result(void**, std::size_t, unsigned))          \
  X(host_free, cuMemFreeHost, hipHostFree, Result(void*))                                         \
  X(upload, cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync,                                             \
    Result(Address, const void*, std::size_t, StreamHandle))                                      \
  X(download, cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync,                                           \
    Result(void*, Address, std::size_t, StreamHandle))                                            \
  X(copy, cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync,                                               \
    Result(Address, Address, std::size_t, StreamHandle))                                          \
  X(fill, cuMemsetD8Async, hipMemsetD8Async,                                                      \
    Result(Address, unsigned char, std::size_t, StreamHandle))                                    \
  X(stream_create, cuStreamCreate, hipStreamCreateWithFlags, Result(StreamHandle*, unsigned))     \
  X(stream_destroy, cuStreamDestroy_v2, hipStreamDestroy, Result(StreamHandle))                   \
  X(stream_synchronize, cuStreamSynchronize, hipStreamSynchronize, Result(StreamHandle))          \
  X(stream_wait_event, cuStreamWaitEvent, hipStreamWaitEvent,                                     \
    Result(StreamHandle, EventHandle, unsigned))                                                  \
  X(stream_get_capture_info, cuStreamGetCaptureInfo_v2, hipStreamGetCaptureInfo_v2,               \
    Result(StreamHandle, int*, std::uint64_t*, GraphHandle*, const NodeHandle**, std::size_t*))   \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, \
    Result(int*))                                                                                 \
  X(user_object_create, cuUserObjectCreate, hipUserObjectCreate,                                  \
    Result(UserObjectHandle*, void*, void (*)(void*), unsigned, unsigned))                        \
  X(graph_retain_user_object, cuGraphRetainUserObject, hipGraphRetainUserObject,                  \
    Result(GraphHandle, UserObjectHandle, unsigned, unsigned))                                    \
  X(event_create, cuEventCreate, hipEventCreateWithFlags, Result(EventHandle*, unsigned))         \
  X(event_destroy, cuEventDestroy_v2, hipEventDestroy, Result(EventHandle))                       \
  X(event_record, cuEventRecord, hipEventRecord, Result(EventHandle, StreamHandle))               \
  X(event_synchronize, cuEventSynchronize, hipEventSynchronize, Result(EventHandle))              \
  X(event_elapsed_time, cuEventElapsedTime, hipEventElapsedTime,                                  \
    Result(float*, EventHandle, EventHandle))

// X(our name, symbol, type). These are null on HIP, graph_add_edges before CUDA 12.3, and the last
// four before 12.4.
#define BRAZE_NVIDIA_FUNCTIONS(X)                                                                \
  X(function_set_attribute, cuFuncSetAttribute, Result(FunctionHandle, int, int))                \
  X(largest_cluster, cuOccupancyMaxPotentialClusterSize,                                         \
    Result(int*, FunctionHandle, const LaunchConfig*))                                           \
  X(launch_with_attributes, cuLaunchKernelEx,                                                    \
    Result(const LaunchConfig*, FunctionHandle, void**, void**))                                 \
  X(encode_tiled_map, cuTensorMapEncodeTiled,                                                    \
    Result(EncodedMap*, int, unsigned, Address, const std::uint64_t*, const std::uint64_t*,      \
           const unsigned*, const unsigned*, int, int, int, int))                                \
  X(encode_im2col_map, cuTensorMapEncodeIm2col,                                                  \
    Result(EncodedMap*, int, unsigned, Address, const std::uint64_t*, const std::uint64_t*,      \
           const int*, const int*, unsigned, unsigned, const unsigned*, int, int, int, int))     \
  X(begin_capture, cuStreamBeginCapture_v2, Result(StreamHandle, int))                           \
  X(end_capture, cuStreamEndCapture, Result(StreamHandle, GraphHandle*))                         \
  X(graph_create, cuGraphCreate, Result(GraphHandle*, unsigned))                                 \
  X(graph_add_kernel, cuGraphAddKernelNode_v2,                                                   \
    Result(NodeHandle*, GraphHandle, const NodeHandle*, std::size_t, const KernelNode*))         \
  X(graph_add_edges, cuGraphAddDependencies_v2,                                                  \
    Result(GraphHandle, const NodeHandle*, const NodeHandle*, const Edge*, std::size_t))         \
  X(node_set_attribute, cuGraphKernelNodeSetAttribute, Result(NodeHandle, int, const unsigned*)) \
  X(graph_destroy, cuGraphDestroy, Result(GraphHandle))                                          \
  X(replay_create, cuGraphInstantiateWithFlags,                                                  \
    Result(ReplayHandle*, GraphHandle, unsigned long long))                                      \
  X(replay_launch, cuGraphLaunch, Result(ReplayHandle, StreamHandle))                            \
  X(replay_update, cuGraphExecKernelNodeSetParams_v2,                                            \
    Result(ReplayHandle, NodeHandle, const KernelNode*))                                         \
  X(replay_destroy, cuGraphExecDestroy, Result(ReplayHandle))                                    \
  X(function_get_parameter, cuFuncGetParamInfo,                                                  \
    Result(FunctionHandle, std::size_t, std::size_t*, std::size_t*))                             \
  X(function_get_name, cuFuncGetName, Result(const char**, FunctionHandle))                      \
  X(module_count_functions, cuModuleGetFunctionCount, Result(unsigned*, ModuleHandle))           \
  X(module_list_functions, cuModuleEnumerateFunctions,                                           \
    Result(FunctionHandle*, unsigned, ModuleHandle))

#define BRAZE_DECLARE_FUNCTION(name, symbol, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
#define BRAZE_DECLARE_SHARED_FUNCTION(name, cuda, hip, ...) \
  BRAZE_DECLARE_FUNCTION(name, cuda, __VA_ARGS__)

/// For use where `library` is a SharedLibrary.
#define BRAZE_BIND_FUNCTION(name, symbol, ...) library.bind(name, #symbol);
#define BRAZE_BIND_HIP_FUNCTION(name, cuda, hip, ...) library.bind(name, #hip);

/// A vendor's driver. A subclass loads it and then calls start.
class Api {
 public:
  virtual ~Api() = default;

  BRAZE_GPU_FUNCTIONS(BRAZE_DECLARE_SHARED_FUNCTION)
  BRAZE_NVIDIA_FUNCTIONS(BRAZE_DECLARE_FUNCTION)

  /// Whether the driver supports programmatic dependent launch, in a captured stream too.
  bool has_dependent_launch = false;
  /// Whether it marks the tensor map of a small tensor as that of a large one.
  bool overstates_small_maps = false;

  /// "cuda" or "hip".
  const std::string& name() const { return name_; }
  const std::string& file() const { return file_; }

  /// "an illegal memory access was encountered (CUDA_ERROR_ILLEGAL_ADDRESS)".
  std::string explain(Result result) const;
  int device_count() const;

  /// The driver does not work in a child that was forked after it started.
  void check_not_forked() const;

 protected:
  /// Throws `unavailable`, with the reason.
  void start(std::string name);

 private:
  /// Each is null for a code that the driver does not know.
  virtual const char* error_name(Result result) const = 0;
  virtual const char* error_text(Result result) const = 0;

  std::string name_;
  std::string file_;
  unsigned forks_at_start_ = 0;
};

}  // namespace braze::gpu
