#include "drivers/cuda/cuda_api.h"

#include <pthread.h>

#include <atomic>

#include "base/error.h"
#include "base/shared_library.h"
#include "drivers/cuda/toolkit.h"

namespace braze::cuda {
namespace {

/// How many forks lie between the first process and this one. Cheaper to read than getpid.
std::atomic<unsigned> forks = 0;

constexpr const char* fork_advice =
    "CUDA does not work in a process that was forked after its parent used CUDA: start a new "
    "process instead (in Python, multiprocessing's 'spawn'), or fork first";

}  // namespace

CudaApi::CudaApi() {
  [[maybe_unused]] static const int counting = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  forks_at_start_ = forks;

  const SharedLibrary library("the NVIDIA driver", {"libcuda.so.1"});
  Result (*get_version)(int*) = nullptr;
  library.bind(get_version, "cuDriverGetVersion");
  file_ = file_holding(reinterpret_cast<const void*>(get_version));
  if (get_version(&version_) == success && version_ < oldest_major * 1000) {
    fail(ErrorKind::unavailable,
         "the NVIDIA driver supports CUDA {}, but Braze needs {}.0 or newer",
         version_text(version_), oldest_major);
  }

  BRAZE_CUDA_FUNCTIONS(BRAZE_BIND_FUNCTION)
#define BRAZE_FIND(name, symbol, ...) \
  name = reinterpret_cast<decltype(name)>(library.find(#symbol));
  BRAZE_CUDA_OPTIONAL_FUNCTIONS(BRAZE_FIND)
#undef BRAZE_FIND

  if (const Result result = init(0); result != success) {
    fail(ErrorKind::unavailable, "the NVIDIA driver {} does not start: {}{}", file_,
         explain(result), result == error_not_initialized ? std::string(". ") + fork_advice : "");
  }
}

std::string CudaApi::explain(Result result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  if (get_error_name(result, &name) != success || get_error_string(result, &text) != success) {
    return braze::format("error {}", result);
  }
  return braze::format("{} ({})", text, name);
}

bool CudaApi::lost_to_fork() const {
  return forks != forks_at_start_;
}

void CudaApi::check_not_forked() const {
  if (lost_to_fork()) {
    throw Error(ErrorKind::unavailable, fork_advice);
  }
}

std::string version_text(int version) {
  return braze::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace braze::cuda
