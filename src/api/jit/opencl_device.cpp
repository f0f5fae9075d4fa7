// OpenCL devices, their contexts, and profiles of their streams.
#include <algorithm>
#include <mutex>

#include "api/jit/opencl_access.h"
#include "base/fork_guard.h"
#include "braze/opencl.h"

namespace braze::opencl {

const Facts& facts(const Device& device) {
  return accelerator_of(device).hardware().facts;
}

Device adopt(void* context, void* device_id) {
  auto* handle = static_cast<cl_context>(context);
  auto* id = static_cast<cl_device_id>(device_id);
  if (handle == nullptr) {
    fail_argument("cannot adopt a null context");
  }
  const auto members =
      BRAZE_CL_QUERY(std::vector<cl_device_id>, clGetContextInfo, handle, CL_CONTEXT_DEVICES);
  if (std::ranges::count(members, id) == 0) {
    fail_argument("cannot adopt the context: the device is not one of its {}", members.size());
  }

  // Like all devices, these are never destroyed.
  struct Adopted {
    std::mutex mutex;
    std::map<std::pair<void*, void*>, std::unique_ptr<jit::Context>> devices;
  };
  const ForkGuard guard;
  static Adopted& adopted = *new Adopted;
  const std::scoped_lock lock(adopted.mutex);

  std::unique_ptr<jit::Context>& known = adopted.devices[{context, device_id}];
  if (!known) {
    const std::string name = braze::format("opencl:app{}", adopted.devices.size() - 1);
    known = std::make_unique<jit::Context>(std::make_unique<Accelerator>(Hardware(id, name)));
  }
  const Device device = Access::device(*known);
  accelerator_of(device).context().adopt(handle);
  return device;
}

void* context_handle(const Device& device) {
  return accelerator_of(device).context().get()->handle();
}

void* device_handle(const Device& device) {
  return accelerator_of(device).hardware().id;
}

void release(const Device& device) {
  Accelerator& accelerator = accelerator_of(device);
  Access::context(device).unload();
  accelerator.trim();
  accelerator.context().release();
}

std::vector<KernelTime> profile(const Stream& stream, const std::function<void()>& work) {
  Queue& queue = queue_of(stream);
  queue.start_profile();
  try {
    work();
  } catch (...) {
    queue.stop_profile();
    throw;
  }

  const std::vector<Queue::Launched> launches = queue.stop_profile();
  queue.synchronize();
  std::vector<KernelTime> times;
  times.reserve(launches.size());
  for (const Queue::Launched& launch : launches) {
    times.push_back({launch.name, launch.seconds()});
  }
  return times;
}

}  // namespace braze::opencl
