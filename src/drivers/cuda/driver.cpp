#include "drivers/cuda/driver.h"

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "device/try_library.h"
#include "drivers/cuda/clusters.h"
#include "drivers/cuda/cublas_api.h"
#include "drivers/cuda/cudnn_api.h"
#include "drivers/cuda/nvrtc_api.h"
#include "drivers/cuda/nvrtc_compiler.h"
#include "drivers/cuda/recorder.h"
#include "drivers/cuda/toolkit.h"
#include "drivers/gpu/device.h"

namespace braze::cuda {
namespace {

int capability_of(const Gpu& gpu) {
  return 10 * gpu.attribute(device_major) + gpu.attribute(device_minor);
}

device::Target read_target(const Gpu& gpu) {
  const auto read = [&](int which) { return gpu.attribute(which); };
  const int capability = capability_of(gpu);
  device::Target target{
      .name = braze::format("sm_{}", capability),
      .dialect = device::Dialect::cuda,
      .compute_units = read(device_units),
      .max_unit_threads = read(device_unit_threads),
      .unit_registers = read(device_unit_registers),
      .max_unit_blocks = read(device_unit_blocks),
      .max_block_threads = read(device_block_threads),
      .max_block = {read(device_block_x), read(device_block_y), read(device_block_z)},
      .max_grid = {read(device_grid_x), read(device_grid_y), read(device_grid_z)},
      .max_cluster_blocks = read(device_has_clusters) != 0 ? portable_cluster_blocks : 1,
      .warp_size = read(device_warp_size),
      .block_shared_bytes = read(device_block_shared),
      .unit_shared_bytes = read(device_unit_shared),
      .cache_bytes = read(device_cache_bytes),
      .compute_capability = capability,
      .libraries = device::nvidia_libraries(capability)};
  device::add_cuda_instructions(target);
  return target;
}

std::string describe(std::size_t version, const std::string& file) {
  return braze::format("{}.{}.{}, {}", version / 10000, version / 100 % 100, version % 100, file);
}

class Device final : public gpu::Device {
 public:
  Device(const std::shared_ptr<const CudaApi>& api, int index)
      : gpu::Device(api, index), driver_version_(api->version()) {
    equip(read_target(gpu()));
  }

  device::Recorder* recorder() override { return recorder_.get(); }

  Hardware hardware() const { return {gpu(), capability_of(gpu()), driver_version_}; }

 private:
  std::unique_ptr<device::Compiler> make_compiler(const device::Target& target) const override {
    return make_nvrtc_compiler(target, driver_version_);
  }

  void complete(device::Target& target) const override {
    if (target.max_cluster_blocks > 1) {
      target.max_cluster_blocks = largest_cluster(gpu(), target);
    }
  }

  int driver_version_;
  const std::unique_ptr<device::Recorder> recorder_ = make_recorder(*this);
};

class Driver final : public device::Driver {
 public:
  std::string name() const override { return "cuda"; }

  std::vector<device::LibraryReport> report() override {
    const device::LibraryReport driver = device::try_library("NVIDIA driver", [&] {
      return braze::format("for CUDA {}, {}", version_text(api()->version()), api()->file());
    });

    const int capability = oldest_capability();
    const int major = newest_major_for(capability, api_ ? api_->version() : 0);
    std::string nvrtc_file;
    const device::LibraryReport nvrtc = device::try_library("NVRTC", [&] {
      const NvrtcApi library(major);
      nvrtc_file = library.file;
      return braze::format("{}, {}", version_text(library.version), library.file);
    });
    const device::LibraryReport blas = device::try_library(device::cublas_name, [&] {
      const CublasApi library(major);
      return describe(library.get_version(), library.file);
    });

    const device::LibraryReport dnn = device::try_library(device::cudnn_name, [&] {
      const CudnnApi library(capability);
      return describe(library.get_version(), library.file);
    });

    const std::string folders = join(include_folders(nvrtc_file));
    return {driver,
            nvrtc,
            blas,
            dnn,
            {"CUDA headers", !folders.empty(),
             folders.empty() ? "set CUDA_HOME if your own kernels include them" : folders}};
  }

  int device_count() override { return api()->device_count(); }

  std::unique_ptr<device::Device> open(int index) override {
    return std::make_unique<Device>(api(), index);
  }

 private:
  /// The report is of the libraries that suit every GPU here.
  int oldest_capability() const {
    int oldest = INT_MAX;
    try {
      for (int index = 0; api_ && index < api_->device_count(); ++index) {
        oldest = std::min(oldest, capability_of(Gpu(api_, index)));
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // Opening the devices reports that.
    }
    return oldest;
  }

  const std::shared_ptr<const CudaApi>& api() {
    if (!api_) {
      api_ = std::make_shared<const CudaApi>();
    }
    api_->check_not_forked();
    return api_;
  }

  std::shared_ptr<const CudaApi> api_;
};

}  // namespace

std::unique_ptr<device::Driver> make_driver() {
  return std::make_unique<Driver>();
}

std::optional<Hardware> hardware_of(const device::Device& device) {
  const auto* own = dynamic_cast<const Device*>(&device);
  return own != nullptr ? std::optional(own->hardware()) : std::nullopt;
}

}  // namespace braze::cuda
