#include "drivers/cuda/driver.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "device/try_library.h"
#include "drivers/cuda/blas.h"
#include "drivers/cuda/gpu.h"
#include "drivers/cuda/memory.h"
#include "drivers/cuda/module.h"
#include "drivers/cuda/nvrtc_api.h"
#include "drivers/cuda/nvrtc_compiler.h"
#include "drivers/cuda/stream.h"
#include "drivers/cuda/toolkit.h"

namespace braze::cuda {
namespace {

/// The largest cluster that every GPU with clusters supports.
constexpr int portable_cluster_blocks = 8;
constexpr int first_capability_with_bf16 = 80;

device::Target read_target(const Gpu& gpu, bool has_blas) {
  const auto read = [&](int which) { return gpu.attribute(which); };
  const int capability = 10 * read(device_major) + read(device_minor);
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
      .compute_capability = capability};

  if (has_blas) {
    target.matmul_types = {f16, f32, f64};
    if (capability >= first_capability_with_bf16) {
      target.matmul_types.push_back(bf16);
    }
  }
  return target;
}

std::unique_ptr<Blas> open_blas(const Gpu& gpu) {
  try {
    return std::make_unique<Blas>(gpu, std::make_shared<CublasApi>(gpu.api().version() / 1000));
  } catch (const Error&) {
    return nullptr;
  }
}

class Device final : public device::Device {
 public:
  Device(std::shared_ptr<const CudaApi> api, int index)
      : gpu_(std::move(api), index),
        model_(gpu_.model()),
        allocator_(gpu_),
        blas_(open_blas(gpu_)),
        target_(read_target(gpu_, blas_ != nullptr)),
        services_{gpu_, allocator_, blas_.get()},
        default_stream_(std::make_shared<Stream>(services_, nullptr)) {}

  const std::string& name() const override { return gpu_.name(); }
  std::string description() const override { return model_; }
  const device::Target& target() const override { return target_; }

  device::Compiler& compiler() override {
    gpu_.api().check_not_forked();
    const std::scoped_lock lock(compiler_mutex_);
    if (!compiler_) {
      compiler_ = make_nvrtc_compiler(target_, gpu_.api().version());
    }
    return *compiler_;
  }

  std::shared_ptr<device::Module> load(const device::Binary& binary) override {
    return load_module(gpu_, binary.bytes);
  }

  device::Stream& default_stream() override { return *default_stream_; }

  std::shared_ptr<device::Stream> create_stream() override {
    auto stream = std::make_shared<Stream>(services_);
    const std::scoped_lock lock(streams_mutex_);
    std::erase_if(created_, [](const auto& entry) { return entry.second.expired(); });
    created_[stream->handle()] = stream;
    return stream;
  }

  /// One handle always gives one Stream, and so one pool of memory.
  std::shared_ptr<device::Stream> wrap_stream(void* handle) override {
    const auto number = reinterpret_cast<std::uintptr_t>(handle);
    if (number <= legacy_stream) {
      return default_stream_;
    }

    gpu_.api().check_not_forked();
    const std::scoped_lock lock(streams_mutex_);
    if (const auto own = created_.find(handle); own != created_.end() && !own->second.expired()) {
      return own->second.lock();
    }
    const auto thread =
        number == per_thread_stream ? std::this_thread::get_id() : std::thread::id();
    std::shared_ptr<Stream>& stream = wrapped_[{handle, thread}];
    if (!stream) {
      stream = std::make_shared<Stream>(services_, static_cast<StreamHandle>(handle));
    }
    return stream;
  }

  std::shared_ptr<device::Buffer> allocate(std::size_t bytes, device::Stream& stream) override {
    return static_cast<Stream&>(stream).allocate(bytes);
  }

  std::shared_ptr<device::Buffer> wrap(void* address, std::size_t bytes,
                                       std::shared_ptr<const void> owner) override {
    return foreign_buffer(address, bytes, std::move(owner));
  }

  std::shared_ptr<void> allocate_pinned(std::size_t bytes) override {
    const Gpu::OutsideCapture current(gpu_);
    void* address = nullptr;
    gpu_.check(
        gpu_.api().host_allocate(&address, std::max<std::size_t>(bytes, 1), host_memory_portable),
        braze::format("pin {} bytes of host memory", bytes));
    return {address, [this](void* pinned) { gpu_.release([&] { gpu_.api().host_free(pinned); }); }};
  }

  void trim() override { allocator_.trim(); }

 private:
  Gpu gpu_;
  std::string model_;
  Allocator allocator_;
  std::unique_ptr<Blas> blas_;
  device::Target target_;
  Services services_;
  std::shared_ptr<Stream> default_stream_;

  std::mutex compiler_mutex_;
  std::unique_ptr<device::Compiler> compiler_;

  std::mutex streams_mutex_;
  std::map<void*, std::weak_ptr<Stream>> created_;
  std::map<std::pair<void*, std::thread::id>, std::shared_ptr<Stream>> wrapped_;
};

class Driver final : public device::Driver {
 public:
  std::string name() const override { return "cuda"; }

  std::vector<device::LibraryReport> report() override {
    const device::LibraryReport driver = device::try_library("NVIDIA driver", [&] {
      return braze::format("for CUDA {}, {}", version_text(api()->version()), api()->file());
    });

    const int major = api_ ? api_->version() / 1000 : newest_major;
    std::string nvrtc_file;
    const device::LibraryReport nvrtc = device::try_library("NVRTC", [&] {
      const NvrtcApi library(major);
      nvrtc_file = library.file;
      return braze::format("{}, {}", version_text(library.version), library.file);
    });
    const device::LibraryReport blas = device::try_library("cuBLASLt", [&] {
      const CublasApi library(major);
      const std::size_t version = library.get_version();
      return braze::format("{}.{}.{}, {}", version / 10000, version / 100 % 100, version % 100,
                           library.file);
    });

    const std::string folders = join(include_folders(nvrtc_file));
    return {driver,
            nvrtc,
            blas,
            {"CUDA headers", !folders.empty(),
             folders.empty() ? "set CUDA_HOME if your own kernels include them" : folders}};
  }

  int device_count() override {
    int count = 0;
    if (const Result result = api()->device_get_count(&count); result != success) {
      fail(ErrorKind::unavailable, "cannot count CUDA devices: {}", api()->explain(result));
    }
    return count;
  }

  std::unique_ptr<device::Device> open(int index) override {
    return std::make_unique<Device>(api(), index);
  }

 private:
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

}  // namespace braze::cuda
