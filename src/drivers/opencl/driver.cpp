#include "drivers/opencl/driver.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "base/fork_guard.h"
#include "device/try_library.h"
#include "drivers/opencl/buffer.h"
#include "drivers/opencl/compiler.h"
#include "drivers/opencl/module.h"
#include "drivers/opencl/stream.h"

namespace braze::opencl {
namespace {

class Device final : public device::Device {
 public:
  explicit Device(std::shared_ptr<const Context> context)
      : context_(std::move(context)),
        description_(context_->fact<std::string>(CL_DEVICE_NAME)),
        default_stream_(make_stream(context_)) {}

  const std::string& name() const override { return context_->name(); }
  std::string description() const override { return description_; }
  const device::Target& target() const override { return context_->target(); }

  device::Compiler& compiler() override {
    const ForkGuard guard;
    const std::scoped_lock lock(mutex_);
    return compiler_ ? *compiler_ : compiler_.emplace(context_);
  }

  std::shared_ptr<device::Module> load(const device::Binary& binary) override {
    return load_module(context_, binary);
  }

  device::Stream& default_stream() override { return *default_stream_; }
  std::shared_ptr<device::Stream> create_stream() override { return make_stream(context_); }

  std::shared_ptr<device::Buffer> allocate(std::size_t bytes, device::Stream& /*stream*/) override {
    return std::make_shared<Buffer>(context_, bytes);
  }

  std::shared_ptr<device::Buffer> wrap(void* /*address*/, std::size_t /*bytes*/,
                                       std::shared_ptr<const void> /*owner*/) override {
    fail(ErrorKind::unsupported, "{} cannot take memory by its address: its buffers have none",
         name());
  }

 private:
  std::shared_ptr<const Context> context_;
  std::string description_;
  std::shared_ptr<device::Stream> default_stream_;

  std::mutex mutex_;
  std::optional<Compiler> compiler_;
};

std::vector<cl_device_id> all_devices() {
  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : platforms()) {
    std::ranges::copy(devices_of(platform), std::back_inserter(devices));
  }
  return devices;
}

class Driver final : public device::Driver {
 public:
  std::string name() const override { return "opencl"; }

  std::vector<device::LibraryReport> report() override {
    return {device::try_library("OpenCL", [] { return join(platforms(), "; ", describe); })};
  }

  int device_count() override { return static_cast<int>(all_devices().size()); }

  std::unique_ptr<device::Device> open(int index) override {
    return std::make_unique<Device>(
        std::make_shared<Context>(all_devices().at(index), braze::format("opencl:{}", index)));
  }
};

}  // namespace

std::unique_ptr<device::Driver> make_driver() {
  return std::make_unique<Driver>();
}

}  // namespace braze::opencl
