// Finding devices, and what there is to know about one.
#pragma once

#include <string>
#include <vector>

#include "braze/opencl_facts.h"
#include "device/target.h"
#include "drivers/opencl/api.h"

namespace braze::opencl {

/// Throws `unavailable` if there is none.
std::vector<cl_platform_id> platforms();
std::vector<cl_device_id> devices_of(cl_platform_id platform);

/// Its name and version.
std::string describe(cl_platform_id platform);

/// A device as far as it can be known without a context.
struct Hardware {
  /// `name` is Braze's: "opencl:0". Throws `unavailable` if it is older than OpenCL 1.2.
  Hardware(cl_device_id id, std::string name);

  template <typename Answer>
  Answer fact(cl_device_info which) const {
    return BRAZE_CL_QUERY(Answer, clGetDeviceInfo, id, which);
  }

  /// A function of an extension that the device has.
  template <typename Function>
  Function* extension_function(const char* symbol) const {
    return reinterpret_cast<Function*>(find_function(symbol));
  }

  cl_device_id id;
  cl_platform_id platform;
  std::string name;
  Facts facts;
  device::Target target;
  /// A queue is flushed after this many launches.
  int flush_period;

 private:
  void* find_function(const char* symbol) const;
};

}  // namespace braze::opencl
