#include "libraries/libraries.h"

#include "drivers/cuda/driver.h"
#include "libraries/cuda/blas.h"
#include "libraries/cuda/dnn.h"

namespace braze::libraries {

std::vector<std::unique_ptr<device::Library>> libraries_for(device::Device& device) {
  std::vector<std::unique_ptr<device::Library>> all;
  if (const std::optional<cuda::Hardware> nvidia = cuda::hardware_of(device)) {
    all.push_back(cuda::make_blas(*nvidia));
    all.push_back(cuda::make_dnn(*nvidia));
  }
  return all;
}

}  // namespace braze::libraries
