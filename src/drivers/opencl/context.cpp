#include "drivers/opencl/context.h"

#include <CL/cl_ext.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace braze::opencl {
namespace {

/// The most that the kernel IR allows. Only implementations on CPUs offer more.
constexpr std::size_t max_block_threads = 1024;

}  // namespace

std::vector<cl_platform_id> platforms() {
  cl_uint count = 0;
  if (const cl_int status = api().clGetPlatformIDs(0, nullptr, &count);
      status != CL_PLATFORM_NOT_FOUND_KHR) {
    check(status, "clGetPlatformIDs");
  }
  if (count == 0) {
    fail(ErrorKind::unavailable,
         "the OpenCL loader finds no platform: install the device's driver, or PoCL (Debian's "
         "pocl-opencl-icd) for the CPU");
  }

  std::vector<cl_platform_id> found(count);
  BRAZE_CL_CALL(clGetPlatformIDs, count, found.data(), nullptr);
  return found;
}

std::vector<cl_device_id> devices_of(cl_platform_id platform) {
  // A driver whose hardware is absent must not hide the other platforms, whatever it answers.
  cl_uint count = 0;
  if (api().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS ||
      count == 0) {
    return {};
  }

  std::vector<cl_device_id> found(count);
  BRAZE_CL_CALL(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL, count, found.data(), nullptr);
  return found;
}

std::string describe(cl_platform_id platform) {
  return braze::format(
      "{}, {}", BRAZE_CL_QUERY(std::string, clGetPlatformInfo, platform, CL_PLATFORM_NAME),
      BRAZE_CL_QUERY(std::string, clGetPlatformInfo, platform, CL_PLATFORM_VERSION));
}

Context::Context(cl_device_id device, std::string name) : device_(device), name_(std::move(name)) {
  const auto version = fact<std::string>(CL_DEVICE_VERSION);
  if (version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1")) {
    fail(ErrorKind::unavailable, "{} has {}, but Braze needs 1.2 or later", name_, version);
  }
  target_ = read_target();

  const std::array<cl_context_properties, 3> properties = {
      CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform()), 0};
  handle_ = BRAZE_CL_CREATE(clCreateContext, properties.data(), 1, &device_, nullptr, nullptr);
}

/// What OpenCL does not tell stays as the named target has it.
device::Target Context::read_target() const {
  device::Target target = device::named_target("opencl");
  target.compute_units = static_cast<int>(fact<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS));

  const std::size_t threads =
      std::min(fact<std::size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE), max_block_threads);
  target.max_block_threads = static_cast<int>(threads);
  const auto extents = fact<std::vector<std::size_t>>(CL_DEVICE_MAX_WORK_ITEM_SIZES);
  for (std::size_t axis = 0; axis < target.max_block.size(); ++axis) {
    target.max_block[axis] = axis < extents.size() ? std::min(extents[axis], threads) : 1;
  }

  // OpenCL bounds only the number of work-items, by the size of an address. NVIDIA's has the
  // limits of a CUDA grid as well.
  target.max_grid[0] = fact<cl_uint>(CL_DEVICE_ADDRESS_BITS) < 64 ? INT32_MAX / threads : INT32_MAX;

  target.block_shared_bytes = static_cast<std::int64_t>(fact<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE));
  target.unit_shared_bytes = target.block_shared_bytes;
  if (const auto bytes = fact<cl_ulong>(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE); bytes > 0) {
    target.cache_bytes = static_cast<std::int64_t>(bytes);
  }
  target.has_f64 = fact<std::string>(CL_DEVICE_EXTENSIONS).find("cl_khr_fp64") != std::string::npos;
  return target;
}

}  // namespace braze::opencl
