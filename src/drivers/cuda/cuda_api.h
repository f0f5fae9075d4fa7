// The part of the CUDA driver API that Braze calls, declared here so that no toolkit is needed to
// build. A test checks every declaration against cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

namespace braze::cuda {

using Result = int;
using Address = std::uint64_t;
using ContextHandle = struct OpaqueContext*;
using EventHandle = struct OpaqueEvent*;
using FunctionHandle = struct OpaqueFunction*;
using GraphHandle = struct OpaqueGraph*;
using ModuleHandle = struct OpaqueModule*;
using StreamHandle = struct OpaqueStream*;
using UserObjectHandle = struct OpaqueUserObject*;

// X(our name, value, the vendor's name)
#define BRAZE_CUDA_CONSTANTS(X)                                                        \
  X(success, 0, CUDA_SUCCESS)                                                          \
  X(error_invalid_value, 1, CUDA_ERROR_INVALID_VALUE)                                  \
  X(error_out_of_memory, 2, CUDA_ERROR_OUT_OF_MEMORY)                                  \
  X(error_not_initialized, 3, CUDA_ERROR_NOT_INITIALIZED)                              \
  X(error_invalid_image, 200, CUDA_ERROR_INVALID_IMAGE)                                \
  X(error_invalid_source, 300, CUDA_ERROR_INVALID_SOURCE)                              \
  X(error_not_found, 500, CUDA_ERROR_NOT_FOUND)                                        \
  X(device_block_threads, 1, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)                \
  X(device_block_x, 2, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)                            \
  X(device_block_y, 3, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)                            \
  X(device_block_z, 4, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)                            \
  X(device_grid_x, 5, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)                              \
  X(device_grid_y, 6, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)                              \
  X(device_grid_z, 7, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)                              \
  X(device_warp_size, 10, CU_DEVICE_ATTRIBUTE_WARP_SIZE)                               \
  X(device_units, 16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)                        \
  X(device_cache_bytes, 38, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)                         \
  X(device_unit_threads, 39, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)       \
  X(device_major, 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)                    \
  X(device_minor, 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)                    \
  X(device_unit_shared, 81, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)  \
  X(device_unit_registers, 82, CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)   \
  X(device_block_shared, 97, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)    \
  X(device_unit_blocks, 106, CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)        \
  X(device_has_clusters, 120, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)                      \
  X(function_block_threads, 0, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)                \
  X(function_shared_bytes, 1, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)                     \
  X(function_local_bytes, 3, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)                       \
  X(function_registers, 4, CU_FUNC_ATTRIBUTE_NUM_REGS)                                 \
  X(function_dynamic_shared_limit, 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) \
  X(jit_error_log, 5, CU_JIT_ERROR_LOG_BUFFER)                                         \
  X(jit_error_log_size, 6, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)                         \
  X(launch_cluster_extents, 4, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)                  \
  X(stream_non_blocking, 1, CU_STREAM_NON_BLOCKING)                                    \
  X(capture_status_none, 0, CU_STREAM_CAPTURE_STATUS_NONE)                             \
  X(capture_status_active, 1, CU_STREAM_CAPTURE_STATUS_ACTIVE)                         \
  X(capture_mode_relaxed, 2, CU_STREAM_CAPTURE_MODE_RELAXED)                           \
  X(host_memory_portable, 1, CU_MEMHOSTALLOC_PORTABLE)                                 \
  X(user_object_no_sync, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)                         \
  X(user_object_move, 1, CU_GRAPH_USER_OBJECT_MOVE)

#define BRAZE_DECLARE_CONSTANT(name, value, vendor_name) inline constexpr int name = value;
BRAZE_CUDA_CONSTANTS(BRAZE_DECLARE_CONSTANT)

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

// X(our name, symbol, type). Every driver from CUDA 12.0 on has these.
#define BRAZE_CUDA_FUNCTIONS(X)                                                                   \
  X(init, cuInit, Result(unsigned))                                                               \
  X(get_error_name, cuGetErrorName, Result(Result, const char**))                                 \
  X(get_error_string, cuGetErrorString, Result(Result, const char**))                             \
  X(device_get_count, cuDeviceGetCount, Result(int*))                                             \
  X(device_get, cuDeviceGet, Result(int*, int))                                                   \
  X(device_get_name, cuDeviceGetName, Result(char*, int, int))                                    \
  X(device_get_attribute, cuDeviceGetAttribute, Result(int*, int, int))                           \
  X(primary_context_retain, cuDevicePrimaryCtxRetain, Result(ContextHandle*, int))                \
  X(context_get_current, cuCtxGetCurrent, Result(ContextHandle*))                                 \
  X(context_set_current, cuCtxSetCurrent, Result(ContextHandle))                                  \
  X(context_synchronize, cuCtxSynchronize, Result())                                              \
  X(module_load, cuModuleLoadDataEx, Result(ModuleHandle*, const void*, unsigned, int*, void**))  \
  X(module_unload, cuModuleUnload, Result(ModuleHandle))                                          \
  X(module_get_function, cuModuleGetFunction, Result(FunctionHandle*, ModuleHandle, const char*)) \
  X(function_get_attribute, cuFuncGetAttribute, Result(int*, int, FunctionHandle))                \
  X(function_set_attribute, cuFuncSetAttribute, Result(FunctionHandle, int, int))                 \
  X(launch, cuLaunchKernel,                                                                       \
    Result(FunctionHandle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
           StreamHandle, void**, void**))                                                         \
  X(launch_with_attributes, cuLaunchKernelEx,                                                     \
    Result(const LaunchConfig*, FunctionHandle, void**, void**))                                  \
  X(memory_allocate, cuMemAlloc_v2, Result(Address*, std::size_t))                                \
  X(memory_free, cuMemFree_v2, Result(Address))                                                   \
  X(memory_get_info, cuMemGetInfo_v2, Result(std::size_t*, std::size_t*))                         \
  X(host_allocate, cuMemHostAlloc, Result(void**, std::size_t, unsigned))                         \
  X(host_free, cuMemFreeHost, Result(void*))                                                      \
  X(upload, cuMemcpyHtoDAsync_v2, Result(Address, const void*, std::size_t, StreamHandle))        \
  X(download, cuMemcpyDtoHAsync_v2, Result(void*, Address, std::size_t, StreamHandle))            \
  X(copy, cuMemcpyDtoDAsync_v2, Result(Address, Address, std::size_t, StreamHandle))              \
  X(fill, cuMemsetD8Async, Result(Address, unsigned char, std::size_t, StreamHandle))             \
  X(stream_create, cuStreamCreate, Result(StreamHandle*, unsigned))                               \
  X(stream_destroy, cuStreamDestroy_v2, Result(StreamHandle))                                     \
  X(stream_synchronize, cuStreamSynchronize, Result(StreamHandle))                                \
  X(stream_wait_event, cuStreamWaitEvent, Result(StreamHandle, EventHandle, unsigned))            \
  X(stream_get_capture_info, cuStreamGetCaptureInfo_v2,                                           \
    Result(StreamHandle, int*, std::uint64_t*, GraphHandle*, const void**, std::size_t*))         \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, Result(int*))                       \
  X(user_object_create, cuUserObjectCreate,                                                       \
    Result(UserObjectHandle*, void*, void (*)(void*), unsigned, unsigned))                        \
  X(graph_retain_user_object, cuGraphRetainUserObject,                                            \
    Result(GraphHandle, UserObjectHandle, unsigned, unsigned))                                    \
  X(event_create, cuEventCreate, Result(EventHandle*, unsigned))                                  \
  X(event_destroy, cuEventDestroy_v2, Result(EventHandle))                                        \
  X(event_record, cuEventRecord, Result(EventHandle, StreamHandle))                               \
  X(event_synchronize, cuEventSynchronize, Result(EventHandle))                                   \
  X(event_elapsed_time, cuEventElapsedTime, Result(float*, EventHandle, EventHandle))

// These came with CUDA 12.4, and are null before.
#define BRAZE_CUDA_OPTIONAL_FUNCTIONS(X)                                               \
  X(function_get_parameter, cuFuncGetParamInfo,                                        \
    Result(FunctionHandle, std::size_t, std::size_t*, std::size_t*))                   \
  X(function_get_name, cuFuncGetName, Result(const char**, FunctionHandle))            \
  X(module_count_functions, cuModuleGetFunctionCount, Result(unsigned*, ModuleHandle)) \
  X(module_list_functions, cuModuleEnumerateFunctions,                                 \
    Result(FunctionHandle*, unsigned, ModuleHandle))

#define BRAZE_DECLARE_FUNCTION(name, symbol, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
/// For use where `library` is a SharedLibrary.
#define BRAZE_BIND_FUNCTION(name, symbol, ...) library.bind(name, #symbol);

/// NVIDIA's driver, loaded and started.
class CudaApi {
 public:
  /// Throws `unavailable`, with the reason.
  CudaApi();

  BRAZE_CUDA_FUNCTIONS(BRAZE_DECLARE_FUNCTION)
  BRAZE_CUDA_OPTIONAL_FUNCTIONS(BRAZE_DECLARE_FUNCTION)

  /// The newest CUDA that it supports: 12040 for 12.4.
  int version() const { return version_; }
  const std::string& file() const { return file_; }

  /// "an illegal memory access was encountered (CUDA_ERROR_ILLEGAL_ADDRESS)".
  std::string explain(Result result) const;

  /// The driver does not work in a child that was forked after it started.
  bool lost_to_fork() const;
  void check_not_forked() const;

 private:
  int version_ = 0;
  std::string file_;
  unsigned forks_at_start_ = 0;
};

/// "12.4" for 12040.
std::string version_text(int version);

}  // namespace braze::cuda
