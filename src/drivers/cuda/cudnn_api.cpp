#include "drivers/cuda/cudnn_api.h"

#include "base/error.h"
#include "base/shared_library.h"
#include "drivers/cuda/toolkit.h"

namespace braze::cuda {

CudnnApi::CudnnApi(int capability) {
  const SharedLibrary library("cuDNN", cudnn_names(capability));
  BRAZE_CUDNN_FUNCTIONS(BRAZE_BIND_FUNCTION)
  file = file_holding(reinterpret_cast<const void*>(create));
  if (!cudnn_supports(get_version(), capability)) {
    fail(ErrorKind::unavailable, "{} is too new for sm_{}, which needs cuDNN 9.10 or older", file,
         capability);
  }
}

}  // namespace braze::cuda
