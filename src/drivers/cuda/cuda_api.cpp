#include "drivers/cuda/cuda_api.h"

#include "base/error.h"
#include "base/shared_library.h"
#include "drivers/cuda/toolkit.h"

namespace braze::cuda {

CudaApi::CudaApi() {
  const SharedLibrary library("the NVIDIA driver", {"libcuda.so.1"});
  BRAZE_CUDA_FUNCTIONS(BRAZE_BIND_FUNCTION)
  if (get_version(&version_) == success && version_ < oldest_major * 1000) {
    fail(ErrorKind::unavailable,
         "the NVIDIA driver supports CUDA {}, but Braze needs {}.0 or newer",
         version_text(version_), oldest_major);
  }

  BRAZE_GPU_FUNCTIONS(BRAZE_BIND_FUNCTION)
#define BRAZE_FIND(name, symbol, ...) \
  name = reinterpret_cast<decltype(name)>(library.find(#symbol));
  BRAZE_NVIDIA_FUNCTIONS(BRAZE_FIND)
#undef BRAZE_FIND
  // Graphs have had edges for such launches since 12.3.
  has_dependent_launch = version_ >= 12030;
  overstates_small_maps = version_ <= 13010;
  start("cuda");
}

const char* CudaApi::error_name(Result result) const {
  const char* name = nullptr;
  return get_error_name(result, &name) == success ? name : nullptr;
}

const char* CudaApi::error_text(Result result) const {
  const char* text = nullptr;
  return get_error_string(result, &text) == success ? text : nullptr;
}

std::string version_text(int version) {
  return braze::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace braze::cuda
