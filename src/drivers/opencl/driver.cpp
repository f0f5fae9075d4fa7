#include "drivers/opencl/driver.h"

#include <algorithm>

#include "base/format.h"
#include "device/try_library.h"
#include "drivers/opencl/accelerator.h"

namespace braze::opencl {
namespace {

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
    return std::make_unique<Accelerator>(
        Hardware(all_devices().at(index), braze::format("opencl:{}", index)));
  }
};

}  // namespace

std::unique_ptr<device::Driver> make_driver() {
  return std::make_unique<Driver>();
}

}  // namespace braze::opencl
