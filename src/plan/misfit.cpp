// Whether a device can run plans that were made for a target.

#include <sstream>

#include "base/format.h"
#include "plan/codec.h"

namespace braze::plan {
namespace {

using device::Target;

bool has_features_of(const Target& device, const Target& planned) {
  std::istringstream features(planned.features);
  for (std::string feature; std::getline(features, feature, ',');) {
    if (!device.has_feature(feature.substr(1))) {
      return false;
    }
  }
  return true;
}

bool runs_code_of(const Target& device, const Target& planned) {
  return device.dialect == planned.dialect && device.triple == planned.triple &&
         (device.is_cpu() ? has_features_of(device, planned) : planned.name == device.name);
}

}  // namespace

std::string misfit(const Stored& stored, const Target& target) {
  const Target& planned = stored.target;
  if (!runs_code_of(target, planned)) {
    return format("it was compiled for {}, and the device is {}", planned.name, target.name);
  }

  const std::pair<bool, const char*> needs[] = {
      {planned.block_shared_bytes <= target.block_shared_bytes, "more shared memory"},
      {planned.max_block_threads <= target.max_block_threads, "larger blocks"},
      {planned.max_grid[0] <= target.max_grid[0], "larger grids"},
      {planned.max_cluster_blocks <= target.max_cluster_blocks, "larger clusters"},
      {planned.warp_size == target.warp_size, "another width of warp"},
      {!planned.has_f64 || target.has_f64, "f64"}};
  for (const auto& [is_met, need] : needs) {
    if (!is_met) {
      return format("it was compiled for a device with {}", need);
    }
  }
  return "";
}

}  // namespace braze::plan
