// What NVRTC and hiprtc have in common. Tests check it against their headers.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "device/compiler.h"
#include "drivers/gpu/api.h"

namespace braze::gpu {

using ProgramHandle = struct OpaqueProgram*;

// X(our name, NVRTC's symbol, hiprtc's symbol, type)
#define BRAZE_RTC_FUNCTIONS(X)                                                                     \
  X(get_version, nvrtcVersion, hiprtcVersion, Result(int*, int*))                                  \
  X(get_error_string, nvrtcGetErrorString, hiprtcGetErrorString, const char*(Result))              \
  X(create, nvrtcCreateProgram, hiprtcCreateProgram,                                               \
    Result(ProgramHandle*, const char*, const char*, int, const char* const*, const char* const*)) \
  X(destroy, nvrtcDestroyProgram, hiprtcDestroyProgram, Result(ProgramHandle*))                    \
  X(add_name, nvrtcAddNameExpression, hiprtcAddNameExpression, Result(ProgramHandle, const char*)) \
  X(compile, nvrtcCompileProgram, hiprtcCompileProgram,                                            \
    Result(ProgramHandle, int, const char* const*))                                                \
  X(get_lowered_name, nvrtcGetLoweredName, hiprtcGetLoweredName,                                   \
    Result(ProgramHandle, const char*, const char**))                                              \
  X(get_log_size, nvrtcGetProgramLogSize, hiprtcGetProgramLogSize,                                 \
    Result(ProgramHandle, std::size_t*))                                                           \
  X(get_log, nvrtcGetProgramLog, hiprtcGetProgramLog, Result(ProgramHandle, char*))                \
  X(get_code_size, nvrtcGetCUBINSize, hiprtcGetCodeSize, Result(ProgramHandle, std::size_t*))      \
  X(get_code, nvrtcGetCUBIN, hiprtcGetCode, Result(ProgramHandle, char*))

struct RtcApi {
  BRAZE_RTC_FUNCTIONS(BRAZE_DECLARE_SHARED_FUNCTION)

  std::string file;
};

/// One compile, which may include the prelude. The source must outlive it.
class RtcProgram {
 public:
  RtcProgram(const RtcApi& api, const device::Source& source);
  RtcProgram(const RtcProgram&) = delete;
  RtcProgram& operator=(const RtcProgram&) = delete;
  ~RtcProgram() { api_.destroy(&handle_); }

  /// Whether it succeeded. If not, the log says why.
  bool compile(const std::vector<std::string>& options);
  std::string log() const;
  device::Binary binary() const;

  std::string output(Result (*get_size)(ProgramHandle, std::size_t*),
                     Result (*get)(ProgramHandle, char*)) const;

 private:
  void check(Result result) const;

  const RtcApi& api_;
  const device::Source& source_;
  ProgramHandle handle_ = nullptr;
  Result outcome_ = success;
};

}  // namespace braze::gpu
