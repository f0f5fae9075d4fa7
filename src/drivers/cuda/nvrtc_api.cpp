#include "drivers/cuda/nvrtc_api.h"

#include <algorithm>
#include <filesystem>

#include "base/format.h"
#include "base/shared_library.h"
#include "drivers/cuda/toolkit.h"

namespace braze::cuda {

NvrtcApi::NvrtcApi(int major) {
  const SharedLibrary library(braze::format("NVRTC for CUDA {}", std::min(major, newest_major)),
                              library_names("libnvrtc", major));
  BRAZE_RTC_FUNCTIONS(BRAZE_BIND_FUNCTION)
  BRAZE_NVRTC_FUNCTIONS(BRAZE_BIND_FUNCTION)
  file = file_holding(reinterpret_cast<const void*>(get_version));

  int minor = 0;
  get_version(&major, &minor);
  version = 1000 * major + 10 * minor;

  // NVRTC opens this by its bare name, which fails if the system does not search its folder.
  const std::string builtins = "libnvrtc-builtins.so." + version_text(version);
  const SharedLibrary preloaded("NVRTC's built-in functions",
                                {std::filesystem::path(file).replace_filename(builtins), builtins});

  int count = 0;
  count_architectures(&count);
  architectures.resize(count);
  list_architectures(architectures.data());
}

}  // namespace braze::cuda
