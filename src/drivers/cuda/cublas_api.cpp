#include "drivers/cuda/cublas_api.h"

#include "base/shared_library.h"
#include "drivers/cuda/toolkit.h"

namespace braze::cuda {

CublasApi::CublasApi(int major) {
  const SharedLibrary library("cuBLASLt", library_names("libcublasLt", major));
  BRAZE_CUBLAS_FUNCTIONS(BRAZE_BIND_FUNCTION)
  file = file_holding(reinterpret_cast<const void*>(matmul));
}

}  // namespace braze::cuda
