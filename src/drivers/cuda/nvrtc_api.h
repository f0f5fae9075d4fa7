// The part of NVRTC that Braze calls. A test checks every declaration against nvrtc.h.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "drivers/cuda/cuda_api.h"

namespace braze::cuda {

using ProgramHandle = struct OpaqueProgram*;

#define BRAZE_NVRTC_FUNCTIONS(X)                                                                   \
  X(get_version, nvrtcVersion, Result(int*, int*))                                                 \
  X(get_error_string, nvrtcGetErrorString, const char*(Result))                                    \
  X(count_architectures, nvrtcGetNumSupportedArchs, Result(int*))                                  \
  X(list_architectures, nvrtcGetSupportedArchs, Result(int*))                                      \
  X(create, nvrtcCreateProgram,                                                                    \
    Result(ProgramHandle*, const char*, const char*, int, const char* const*, const char* const*)) \
  X(destroy, nvrtcDestroyProgram, Result(ProgramHandle*))                                          \
  X(add_name, nvrtcAddNameExpression, Result(ProgramHandle, const char*))                          \
  X(compile, nvrtcCompileProgram, Result(ProgramHandle, int, const char* const*))                  \
  X(get_lowered_name, nvrtcGetLoweredName, Result(ProgramHandle, const char*, const char**))       \
  X(get_log_size, nvrtcGetProgramLogSize, Result(ProgramHandle, std::size_t*))                     \
  X(get_log, nvrtcGetProgramLog, Result(ProgramHandle, char*))                                     \
  X(get_cubin_size, nvrtcGetCUBINSize, Result(ProgramHandle, std::size_t*))                        \
  X(get_cubin, nvrtcGetCUBIN, Result(ProgramHandle, char*))                                        \
  X(get_ptx_size, nvrtcGetPTXSize, Result(ProgramHandle, std::size_t*))                            \
  X(get_ptx, nvrtcGetPTX, Result(ProgramHandle, char*))

struct NvrtcApi {
  /// Loads the newest one whose major version is at most `major`, or throws `unavailable`.
  explicit NvrtcApi(int major);

  BRAZE_NVRTC_FUNCTIONS(BRAZE_DECLARE_FUNCTION)

  /// 12040 for 12.4.
  int version = 0;
  std::string file;
  /// The compute capabilities that it knows, in ascending order.
  std::vector<int> architectures;
};

}  // namespace braze::cuda
