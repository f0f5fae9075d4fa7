// The built-in drivers, and the devices that they open.
#include "braze/device.h"

#include <malloc.h>

#include "api/jit/access.h"
#include "base/fork_guard.h"
#include "braze/options.h"
#include "braze/stats.h"
#include "device/memory_count.h"
#include "drivers/cpu/driver.h"
#include "drivers/cuda/driver.h"
#include "drivers/hip/driver.h"
#include "drivers/opencl/driver.h"
#include "drivers/plugin/driver.h"
#include "jit/counters.h"
#include "jit/driver_list.h"
#include "libraries/libraries.h"

namespace braze {
namespace {

jit::DriverList::Drivers built_in_drivers() {
  jit::DriverList::Drivers drivers;
#ifndef BRAZE_OPENCL_ONLY
  drivers.push_back(cpu::make_driver());
  drivers.push_back(cuda::make_driver());
  drivers.push_back(hip::make_driver());
#endif
  drivers.push_back(opencl::make_driver());
  return drivers;
}

#ifdef BRAZE_OPENCL_ONLY
constexpr jit::LibraryFinder find_libraries = nullptr;
#else
constexpr jit::LibraryFinder find_libraries = libraries::libraries_for;
#endif

/// Never destroyed: a user's static tensors, and the vendors' own exit handlers, may come later.
jit::DriverList& driver_list() {
  const ForkGuard guard;
  static jit::DriverList& list =
      *new jit::DriverList(built_in_drivers(), plugin::load_driver, find_libraries);
  return list;
}

std::vector<Device> wrap(const std::vector<jit::Context*>& contexts) {
  std::vector<Device> wrapped;
  wrapped.reserve(contexts.size());
  for (jit::Context* context : contexts) {
    wrapped.push_back(Access::device(*context));
  }
  return wrapped;
}

}  // namespace

Device Device::open(const std::string& name) {
  return Access::device(driver_list().open(name));
}

Device Device::best() {
  if (const std::string name = options().device; !name.empty()) {
    return open(name);
  }
#ifdef BRAZE_OPENCL_ONLY
  return open("opencl");
#endif
  for (const char* backend : {"cuda", "hip"}) {
    if (jit::Context* gpu = driver_list().first_usable(backend)) {
      return Access::device(*gpu);
    }
  }
  return open("cpu");
}

const std::string& Device::name() const {
  return Access::context(*this).device().name();
}

std::string Device::description() const {
  return Access::context(*this).device().description();
}

const std::string& Device::architecture() const {
  return Access::context(*this).device().architecture();
}

std::shared_ptr<void> Device::allocate_pinned(std::size_t bytes) const {
  return allocate_host_memory(Access::context(*this).device(), bytes);
}

void Device::trim() const {
  Access::context(*this).device().trim();
#ifdef __GLIBC__
  // Some devices' memory is malloc's, which keeps freed blocks of up to 32 MB to itself.
  malloc_trim(0);
#endif
}

std::vector<Device> devices() {
  return wrap(driver_list().devices());
}

std::vector<Backend> backends() {
  std::vector<Backend> all;
  for (jit::OpenDriver* driver : driver_list().all()) {
    const auto [opened, problem] = driver->open_all();
    Backend& backend = all.emplace_back(
        Backend{.name = driver->name(), .devices = wrap(opened), .problem = problem});
    for (const device::LibraryReport& library : driver->report()) {
      backend.libraries.push_back({library.name, library.found, library.detail});
    }
  }
  return all;
}

std::string load_plugin(const std::string& path) {
  return driver_list().load_plugin(path);
}

Stats stats() {
  const jit::Counters& counters = jit::counters();
  return {.compiles = counters.compiles.value(),
          .cache_hits = counters.cache_hits.value(),
          .launches = counters.launches.value(),
          .compile_waits = counters.compile_waits.value(),
          .peak_bytes = device::peak_counted_bytes()};
}

}  // namespace braze
