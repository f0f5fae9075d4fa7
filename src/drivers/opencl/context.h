// Finding devices, and what there is to know about one.
#pragma once

#include <string>
#include <vector>

#include "device/target.h"
#include "drivers/opencl/api.h"

namespace braze::opencl {

/// Throws `unavailable` if there is none.
std::vector<cl_platform_id> platforms();
std::vector<cl_device_id> devices_of(cl_platform_id platform);

/// Its name and version.
std::string describe(cl_platform_id platform);

/// One device, and the context that all its objects belong to. They each hold it by a shared_ptr.
class Context {
 public:
  /// `name` is Braze's: "opencl:0".
  Context(cl_device_id device, std::string name);

  cl_context handle() const { return handle_.get(); }
  cl_device_id device() const { return device_; }
  const std::string& name() const { return name_; }
  const device::Target& target() const { return target_; }

  template <typename Answer>
  Answer fact(cl_device_info which) const {
    return BRAZE_CL_QUERY(Answer, clGetDeviceInfo, device_, which);
  }

  cl_platform_id platform() const { return fact<cl_platform_id>(CL_DEVICE_PLATFORM); }

 private:
  device::Target read_target() const;

  cl_device_id device_;
  std::string name_;
  device::Target target_;
  Owned<cl_context> handle_;
};

}  // namespace braze::opencl
